"""A run as a whole: how it starts, moves on, is paused or cancelled, and ends."""
