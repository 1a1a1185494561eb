"""What the commands ``grid`` and ``search`` share."""

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from experiments.jobs import Launcher, run_here
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.commands import BriefErrors
from neurolingua.neurodata.io.console import show_notes


def make_parser(name: str, description: str) -> BriefErrors:
    """Return a parser with the options of both commands."""
    parser = BriefErrors(
        prog=f"python -m experiments.{name}",
        description=f"{description} Other options are passed to fit.",
        allow_abbrev=False,
    )
    parser.add_argument("file", type=Path, help="a YAML file; see docs/comparing.md")
    parser.add_argument("--out", type=Path, required=True, help="the folder for all of its runs")
    parser.add_argument("--small", action="store_true", help="run its small form")
    parser.add_argument("--slurm", type=Path, metavar="FILE", help="submit, with these resources")
    return parser


def choose_launcher(args: argparse.Namespace, out: Path) -> Launcher:
    """Return what runs the jobs: SLURM if it is asked for, else this machine."""
    if not args.slurm:
        return run_here
    from experiments.slurm import Slurm

    return Slurm(args.slurm, out)


def run(command: Callable[[Sequence[str]], int], argv: Sequence[str] | None = None) -> int:
    """Return the exit status of ``command``, and end a mistake in a line or two."""
    show_notes()
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the fit ends too
    try:
        return command(sys.argv[1:] if argv is None else argv)
    except (InputError, OSError) as error:
        print(f"{command.__name__}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, handler)
