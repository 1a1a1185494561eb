"""Training, validation and test parts, and the checks that they share nothing."""
