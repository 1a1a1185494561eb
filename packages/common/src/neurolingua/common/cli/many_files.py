"""``decode`` for one file or many. This imports little, so that mistakes are refused quickly.

Outputs whose names would clash, or that exist, are refused before any work. A file that cannot be
decoded is named at the end, the others are written, and the exit status is 2.
"""

import gc
import json
import logging
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.files import check_output

logger = logging.getLogger(__name__)


def name_outputs(args: Namespace, suffixes: Sequence[str], *others: Path | None) -> dict[Path, Any]:
    """Return the path to write for each of ``args.files``, or None without ``args.out``.

    In a folder, names end in the first of ``suffixes``. ``others`` are further inputs.
    """
    if (out := args.out) is None:
        return dict.fromkeys(args.files)
    outputs = {args.files[0]: out}
    if _is_many(args):
        if out.is_file() or (out.suffix in suffixes and not out.is_dir()):
            raise InputError(f"--out must be a folder, to hold a file for each input; got {out}.")
        stems = {file: re.sub(r"\.\w+(\.gz)?(?=#|$)", "", file.name) for file in args.files}
        outputs = {file: out / f"{stem}{suffixes[0]}" for file, stem in stems.items()}
    elif out.suffix not in suffixes:
        raise InputError(f"--out must end in {' or '.join(suffixes)}, or be a folder; got {out}.")
    inputs, taken = {file.resolve(): file for file in outputs}, dict[str, Path]()
    for file, path in outputs.items():
        if (first := taken.setdefault(path.name.casefold(), file)) != file:
            raise InputError(f"{first} and {file} would both write {path}. Decode them apart.")
        check_output(path, [file, inputs.get(path.resolve()), *others], args.overwrite)
    return outputs


def decode_each(
    args: Namespace, outputs: dict[Path, Any], decode: Callable[..., object], can_fork: bool = False
) -> None:
    """Call ``decode(file, out)``, whose result ``--json`` prints. A failure stops no other."""

    def attempt(file: Path) -> tuple[object, str | None]:
        try:
            return decode(file, outputs[file]), None
        except (InputError, OSError) as error:
            if len(outputs) == 1 or isinstance(error, BrokenPipeError):
                raise
            return None, str(error)

    results = _map_forked(attempt, [*outputs]) if can_fork else map(attempt, outputs)
    by_file, failures = dict(zip(outputs, results, strict=True)), dict[str, list[str]]()
    described = {str(file): value for file, (value, cause) in by_file.items() if cause is None}
    for file, (_, cause) in by_file.items():
        if cause is not None:
            failures.setdefault(cause, []).append(str(file))
    if args.json:
        print(json.dumps(described if _is_many(args) else described[str(args.files[0])]))
    for cause, files in failures.items():
        logger.error("%s", cause if files[0] in cause else f"{name_some(files, 3)}: {cause}")
    if failures:
        raise InputError(f"{len(outputs) - len(described)} of {len(outputs)} files failed.")


def _map_forked(work: Callable[[Path], Any], files: Any) -> Iterator[Any]:
    """Yield results, and log messages, in order. MNE's log level would not be safe in threads."""
    from torch import get_num_threads, utils

    def in_worker(file: Any) -> tuple[object, list[tuple[int, str]]]:
        gc.freeze()
        logging.getLogger("neurolingua").handlers = [held := BufferingHandler(sys.maxsize)]
        result = work(file)
        gc.collect()  # removes scratch files, which a worker does not do at its exit
        return result, [(record.levelno, record.getMessage()) for record in held.buffer]

    n_workers = min(get_num_threads(), len(files) // 4, 8)  # each costs a start and memory
    if n_workers < 2 or sys.platform != "linux":
        yield from map(work, files)
        return
    options: Any = {"num_workers": n_workers, "multiprocessing_context": "fork"}
    for result, messages in utils.data.DataLoader(files, None, collate_fn=in_worker, **options):
        for level, message in messages:
            logger.log(level, "%s", message)
        yield result


def _is_many(args: Namespace) -> bool:
    """Return whether the output is one of several files. A pattern may have matched only one."""
    return len(args.files) > 1 or bool(args.out and not args.out.suffix)
