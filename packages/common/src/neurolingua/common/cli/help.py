"""Laying out ``--help``: the options that apply, with the rare ones last."""

import argparse
from collections.abc import Callable, Iterable

from jsonargparse import DefaultHelpFormatter

_TITLES = {"data": "The data", "model": "The model", "trainer": "The Trainer"}
# Lightning's own words for these describe its defaults, which are not ours.
_USUAL_TRAINER = {
    "trainer.accelerator": "cpu or cuda; auto takes a GPU if there is one.",
    "trainer.devices": "Processes per node, or a list of GPUs; auto is one, or a launcher's.",
    "trainer.num_nodes": "Machines that take part.",
    "trainer.precision": "By default bf16-mixed where the hardware has it, and else 32-true.",
    "trainer.max_epochs": "Stop training after this many epochs.",
    "trainer.max_steps": "Stop training after this many steps; -1 sets no limit.",
    "trainer.max_time": "Stop training after DD:HH:MM:SS.",
    "trainer.accumulate_grad_batches": "Batches per step of the optimiser.",
}


class Formatter(DefaultHelpFormatter):
    """Shows an option's default, if it has one, and not its Python type."""

    def _get_help_string(self, action: argparse.Action) -> str:
        is_unset = action.default in (None, argparse.SUPPRESS) or action.nargs == 0
        return (action.help or "") + ("" if is_unset else " (default: %(default)s)")


def is_among(option: str, names: Iterable[str]) -> bool:
    """Return whether ``option`` is one of ``names``, or lies in a group that they name."""
    return f"{option}.".startswith(tuple(f"{name}." for name in names))


def arrange(
    parser: argparse.ArgumentParser, applies: Callable[[str], bool], rare: Iterable[str]
) -> None:
    """Regroup the help of ``parser``. The options that it no longer shows still parse."""
    groups, of_trainer = list(parser._action_groups), []
    last = parser.add_argument_group("Rarely needed")
    for group in groups:
        actions, group._group_actions = group._group_actions, []
        for action in actions:
            name = action.dest
            if name in _TITLES:
                group.title = _TITLES[name]
            # jsonargparse gives each group an option for a file, and each class one for its help.
            if action.metavar == "CONFIG" or name.endswith(".help") or not applies(name):
                continue
            if name.startswith("trainer.") and name not in _USUAL_TRAINER:
                of_trainer.append(f"--{name}")
                continue
            action.help = _USUAL_TRAINER.get(name, action.help)
            (last if is_among(name, rare) else group)._group_actions.append(action)
    parser.epilog = f"Lightning documents the Trainer's other options: {', '.join(of_trainer)}."
