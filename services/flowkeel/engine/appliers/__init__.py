"""How each record changes a run. Appliers only keep books: they evaluate nothing and refuse nothing."""
