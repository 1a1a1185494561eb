"""Simulated experiments in which something other than a response predicts the target."""
