"""One file for each kind of node. `behaviour` says what a kind can do; `model.core_types` describes each."""
