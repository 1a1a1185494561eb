"""Dispatching a package's commands. It imports little, so that help is quick."""

import argparse
import atexit
import gc
import io
import os
import pkgutil
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.console import show_notes


class Command(NamedTuple):
    """A line of help, and the ``module:function`` that takes the command's arguments."""

    help: str
    function: str
    leading: tuple[str, ...] = ()  # arguments that the function takes first


class BriefErrors(argparse.ArgumentParser):
    """A parser whose usage errors are two lines, not a page of options."""

    def error(self, message: str, *_: object) -> NoReturn:
        lines = [line.strip(" -") for line in message.splitlines() if line.strip()]
        cause = lines[0] if len(lines) == 1 else f"{lines[0].rstrip(':')}: {lines[-1]}"
        raise InputError(f"{cause[:400]}\nSee '{self.prog} --help'.")


def run(
    name: str, description: str, commands: Mapping[str, Command], argv: Sequence[str] | None
) -> int:
    """Run the command that ``argv`` names, and return the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = BriefErrors(prog=name, description=description)
    verbs = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for verb, command in commands.items():
        verbs.add_parser(verb, help=command.help)
    show_notes()
    if argv is None:  # we own the process; garbage collection during imports costs seconds
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        bytes(31 * 2**20)  # once it has freed a block this large, glibc reuses smaller ones
    os.environ.setdefault("MNE_USE_NUMBA", "false")  # compiling takes longer than our uses of it
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command = commands[parser.parse_args(arguments[:1] or ["--help"]).command]
        pkgutil.resolve_name(command.function)(*command.leading, arguments[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # the output was closed early, as by `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
        return 141
    except (InputError, OSError) as error:
        print(f"{name}: {_explain(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def parse_names(text: str) -> list[str] | None:
    """Read ``[01,10]``, ``01,10`` or ``01`` as names, and ``null`` as None."""
    if text == "null":
        return None
    cells = re.findall(r"""\s*("[^"]*"|'[^']*'|[^,]+)""", text.strip().strip("[]"))
    return [cell.strip().strip("\"'") for cell in cells]
