"""A simulator for each task, whose ``write`` creates a source. Only that imports MNE."""

from neurolingua.neurodata.simulators.implant import Implant
from neurolingua.neurodata.simulators.listening import Listening
from neurolingua.neurodata.simulators.typing import Typing
from neurolingua.neurodata.simulators.words import Words

TASKS: dict[str, type[Listening | Words | Typing | Implant]] = {
    "listening": Listening,
    "words": Words,
    "typing": Typing,
    "implant": Implant,
}

__all__ = ["TASKS", "Implant", "Listening", "Typing", "Words"]
