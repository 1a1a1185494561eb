"""Targets, batches, and the default sizes."""
