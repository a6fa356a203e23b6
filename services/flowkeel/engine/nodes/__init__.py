"""One file for each kind of node. `kind` says what a kind can do, and `registry` lists them."""
