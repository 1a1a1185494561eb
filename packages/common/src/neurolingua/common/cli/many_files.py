"""``decode`` for one file or many. This imports little, so that mistakes are refused quickly."""

import json
import logging
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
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


def decode_each(args: Namespace, outputs: dict[Path, Any], decode: Callable[..., object]) -> None:
    """Call ``decode(file, out)``, whose result ``--json`` prints. A failure stops no other."""
    described, failures = {}, dict[str, list[str]]()
    for file, out in outputs.items():
        try:
            described[str(file)] = decode(file, out)
        except (InputError, OSError) as error:
            if len(outputs) == 1 or isinstance(error, BrokenPipeError):
                raise
            failures.setdefault(str(error), []).append(str(file))
    if args.json:
        print(json.dumps(described if _is_many(args) else described[str(args.files[0])]))
    for cause, files in failures.items():
        logger.error("%s", cause if files[0] in cause else f"{name_some(files, 3)}: {cause}")
    if failures:
        raise InputError(f"{len(outputs) - len(described)} of {len(outputs)} files failed.")


def _is_many(args: Namespace) -> bool:
    """Return whether the output is one of several files. A pattern may have matched only one."""
    return len(args.files) > 1 or bool(args.out and not args.out.suffix)
