"""A replica's metrics and traces. None of it is imported or called unless they are turned on."""
