"""Reading runs and their plans back from the database."""
