"""Applying a trained model. It needs no Lightning."""
