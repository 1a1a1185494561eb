"""Simulators: each task's settings, whose ``write`` creates a BIDS root.

MNE is imported only when one writes.
"""

from neurolingua.neurodata.simulators.listening import Listening
from neurolingua.neurodata.simulators.typing import Typing
from neurolingua.neurodata.simulators.words import Words

TASKS: dict[str, type[Listening | Words | Typing]] = {
    "listening": Listening,
    "words": Words,
    "typing": Typing,
}

__all__ = ["TASKS", "Listening", "Typing", "Words"]
