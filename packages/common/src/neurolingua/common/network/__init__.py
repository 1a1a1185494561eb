"""Layers, and loading pretrained models."""
