"""`flowkeel serve` and `flowkeel dev`: their options, and the settings that those give."""
