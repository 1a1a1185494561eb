"""Laying out ``--help``: the options that apply, with the rare ones last."""

import argparse
from collections.abc import Callable, Iterable

from jsonargparse import DefaultHelpFormatter

_USUAL_TRAINER = (
    *("accelerator", "devices", "num_nodes", "precision"),
    *("max_epochs", "max_steps", "max_time", "accumulate_grad_batches"),
)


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
            if action.metavar == "CONFIG" or name.endswith(".help") or not applies(name):
                continue  # jsonargparse gives each group a config option, and each class a help
            if name.startswith("trainer."):
                group.title = "Lightning's Trainer"
                if name.removeprefix("trainer.") not in _USUAL_TRAINER:
                    of_trainer.append(f"--{name}")
                    continue
            (last if is_among(name, rare) else group)._group_actions.append(action)
    parser.epilog = f"Lightning documents the Trainer's other options: {', '.join(of_trainer)}."
