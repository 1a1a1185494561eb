"""A simulator for each task, whose ``write`` creates a BIDS root. Only that imports MNE."""

from neurolingua.neurodata.simulators.listening import Listening
from neurolingua.neurodata.simulators.typing import Typing
from neurolingua.neurodata.simulators.words import Words

TASKS: dict[str, type[Listening | Words | Typing]] = {
    "listening": Listening,
    "words": Words,
    "typing": Typing,
}

__all__ = ["TASKS", "Listening", "Typing", "Words"]
