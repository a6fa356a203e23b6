"""How the records that all kinds of node write change a run. Other appliers stand beside their writers."""
