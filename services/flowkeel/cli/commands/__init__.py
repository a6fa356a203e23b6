"""One module for each command or group, imported only when it is used."""
