"""What commands print: pure functions from the engine's messages to lines of text."""
