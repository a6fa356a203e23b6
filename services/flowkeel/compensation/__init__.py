"""The compensation service: it decides how each unwind goes on, and stores nothing."""
