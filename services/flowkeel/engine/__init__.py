"""The pure engine: commands in, records and effects out. No I/O and no clock."""
