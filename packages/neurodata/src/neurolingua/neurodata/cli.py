"""The ``neurodata`` command. Each verb imports what it needs, so that help is quick."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.commands import BriefErrors, Command, parse_names, run
from neurolingua.neurodata.io.console import name_duration, stdout_to_stderr, track

if TYPE_CHECKING:
    import jsonargparse

logger = logging.getLogger(__name__)

_HERE = "neurolingua.neurodata.cli"
_COMMANDS = {
    "inspect": Command("say what a source holds, and what is wrong with it", f"{_HERE}:inspect"),
    "prepare": Command("fill the cache ahead of training", f"{_HERE}:prepare"),
    "simulate": Command("write simulated recordings", f"{_HERE}:simulate"),
    "cache": Command("list or clear the cache", f"{_HERE}:cache"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``neurodata`` with ``argv``, or the process's arguments, and return the exit status."""
    return run("neurodata", "Check, prepare and simulate brain recordings.", _COMMANDS, argv)


def inspect(arguments: Sequence[str]) -> None:
    """Run ``neurodata inspect``."""
    parser = BriefErrors(prog="neurodata inspect", description=_COMMANDS["inspect"].help)
    _add_source(parser)
    parser.add_argument("--quick", action="store_true", help="do not read the samples")
    args = parser.parse_args(arguments)

    from neurolingua.neurodata.diagnostics import inspection
    from neurolingua.neurodata.sources import select_subjects, survey

    with stdout_to_stderr():
        listings, skipped = survey(args.source, args.reader)
        listings = select_subjects(listings, args.subjects and parse_names(args.subjects))
        found = inspection.inspect(track(listings, "Reading"), not args.quick)
    if args.json:
        print(json.dumps([item.to_dict() for item in found], indent=2))
        for item in skipped:
            logger.warning("Skipped %s: %s.", item.name, item.reason)
    else:
        print(inspection.summarise(found, skipped))
    if not found:
        raise InputError(f"{args.source} has no usable recordings. Check the path and the reader.")
    _refuse_if_any([item.error for item in found if item.error], len(found))


def prepare(arguments: Sequence[str]) -> None:
    """Run ``neurodata prepare``."""
    from neurolingua.neurodata.cache import Cache, CacheError
    from neurolingua.neurodata.preprocessing import PRESETS, Preprocessing
    from neurolingua.neurodata.sources import find_recordings, log_notes

    parser = _typed_parser("prepare")
    _add_source(parser)
    parser.add_argument(
        "--preset", choices=list(PRESETS), required=True, help="defaults for --preprocessing.*"
    )
    parser.add_argument("--cache", metavar="DIR", help="the cache's folder")
    # The preset is read first, since it gives the other options their defaults.
    early = BriefErrors(prog=parser.prog, add_help=False, allow_abbrev=False)
    early.add_argument("--preset", choices=list(PRESETS))
    preset = PRESETS.get(early.parse_known_args(arguments)[0].preset, Preprocessing())
    parser.add_class_arguments(Preprocessing, "preprocessing", default=asdict(preset))
    args = parser.parse_args(arguments)
    settings, store = Preprocessing(**args.preprocessing.as_dict()), Cache(args.cache)

    recordings, errors = [], []
    with stdout_to_stderr():
        subjects = args.subjects and parse_names(args.subjects)
        listings = find_recordings(args.source, args.reader, subjects, store)
        for listing in track(listings, "Preparing"):
            try:
                recordings += store.load(listing, settings)
            except CacheError:
                raise
            except InputError as error:  # one damaged file need not hold up the rest
                errors.append(str(error))
    log_notes(recordings)
    for message in list(dict.fromkeys(errors))[1:]:
        logger.error("%s", message)
    _refuse_if_any(errors, len(listings))
    seconds = sum(recording.duration for recording in recordings)
    result = {"n_recordings": len(recordings), "duration": seconds, "cache": str(store.root)}
    summary = f"{len(recordings)} prepared, {name_duration(seconds)} in all, in {store.root}"
    print(json.dumps(result) if args.json else summary)


def simulate(arguments: Sequence[str]) -> None:
    """Run ``neurodata simulate``."""
    from neurolingua.neurodata.simulators import TASKS

    parser = _typed_parser("simulate")
    parser.add_argument("task", choices=list(TASKS), help="TASK --help lists its settings")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new or empty folder")
    if task := next((argument for argument in arguments if argument in TASKS), None):
        parser.add_class_arguments(TASKS[task])
    settings = parser.parse_args(arguments).as_dict()
    out, simulator = settings.pop("out"), TASKS[settings.pop("task")]
    with stdout_to_stderr():
        simulator(**settings).write(out)
    print(f"Wrote simulated {task} data to {out}")


def cache(arguments: Sequence[str]) -> None:
    """Run ``neurodata cache``."""
    parser = BriefErrors(prog="neurodata cache", description=_COMMANDS["cache"].help)
    parser.add_argument("action", choices=["list", "clear"], nargs="?", default="list")
    parser.add_argument("--cache", metavar="DIR", help="the cache's folder")
    parser.add_argument("--json", action="store_true", help="print the entries as JSON")
    args = parser.parse_args(arguments)

    from neurolingua.neurodata.cache import Cache

    store = Cache(args.cache)
    entries = store.describe()
    if args.action == "clear":
        store.clear()
    if args.json:
        print(json.dumps(entries, indent=2))
        return
    for entry in entries if args.action == "list" else ():
        print(f"{entry['bytes'] / 1e6:9.1f} MB  {entry['kind']:10}  {entry['name']}")
    verb = "Removed " * (args.action == "clear")
    size = sum(entry["bytes"] for entry in entries) / 1e6
    print(f"{verb}{len(entries)} entries, {size:.1f} MB, in {store.root}")


def _add_source(parser: Any) -> None:
    parser.add_argument("source", help="a BIDS root, a manifest, a data set's folder or one file")
    parser.add_argument("--reader", default="auto", help="a data set's name, or a .py file")
    parser.add_argument("--subjects", type=str, help="only these, such as 01,02")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _typed_parser(verb: str) -> "jsonargparse.ArgumentParser":
    """Return a parser that can take its options from a dataclass."""
    import jsonargparse

    class Parser(BriefErrors, jsonargparse.ArgumentParser):
        pass

    return Parser(prog=f"neurodata {verb}", description=_COMMANDS[verb].help)


def _refuse_if_any(errors: Sequence[str], n_recordings: int) -> None:
    if errors:
        count = f"{len(errors)} of {n_recordings} recordings cannot be used. " * (n_recordings > 1)
        raise InputError(count + errors[0])
