"""The compensation service: it plans each compensation and decides when one goes wrong. It stores nothing."""
