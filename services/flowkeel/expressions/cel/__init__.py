"""CEL: reading it without the native library, and running it safely with it."""
