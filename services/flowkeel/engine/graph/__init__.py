"""Which node runs next: edges, joins and loops."""
