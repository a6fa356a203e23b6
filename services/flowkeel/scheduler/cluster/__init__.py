"""Which replica owns what, and how a request reaches it."""
