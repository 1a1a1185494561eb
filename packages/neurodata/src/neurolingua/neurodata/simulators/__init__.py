"""Simulators: each task's settings, whose ``write`` creates a BIDS root.

MNE is imported only when one writes.
"""

from neurolingua.neurodata.simulators.listening import Listening

TASKS = {"listening": Listening}

__all__ = ["TASKS", "Listening"]
