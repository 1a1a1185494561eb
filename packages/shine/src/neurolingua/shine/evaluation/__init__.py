"""Predictions, their scores and nulls, and the report's sections."""
