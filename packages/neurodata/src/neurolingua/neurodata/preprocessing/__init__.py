"""Preprocessing: typed settings, a preset per system, and the steps that they stand for.

Every step streams, so a recording of any length fits in memory.
"""

from neurolingua.neurodata.preprocessing.settings import PRESETS, Preprocessing

__all__ = ["PRESETS", "Preprocessing"]
