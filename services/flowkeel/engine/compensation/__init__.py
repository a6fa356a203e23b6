"""The scheduler's side of compensation: it records decisions and outcomes, and carries decisions out."""
