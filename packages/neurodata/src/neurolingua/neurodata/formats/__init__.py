"""File formats. `opening` chooses among them, and returns a `Recording`."""
