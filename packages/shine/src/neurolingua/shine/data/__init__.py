"""Targets and batches."""
