"""Readers: one module per layout, whose ``find`` lists the recordings of a source."""
