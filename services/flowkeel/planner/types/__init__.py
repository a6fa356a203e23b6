"""The last stage: works out the type of each value, and checks it wherever the value is used."""
