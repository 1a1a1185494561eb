"""Readers, each of which lists the recordings of a data set. `registry` finds one by name."""
