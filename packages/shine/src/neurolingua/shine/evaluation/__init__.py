"""Predictions, the ridge baseline, scores and nulls, and the report's sections."""
