"""Continuous language, whose signal is the sum of the responses to all words."""
