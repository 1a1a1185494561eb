"""Trials, their words' vectors, splits and batches."""
