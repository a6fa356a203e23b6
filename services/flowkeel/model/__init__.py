"""Values, plans, records and errors. No I/O, and no import of any other Flowkeel package."""
