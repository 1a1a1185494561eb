"""One file on its own, for a first look."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.containers import split_member
from neurolingua.neurodata.formats.opening import companions, open_recording
from neurolingua.neurodata.recordings.listing import Listing

_MENDS = {
    ".npy": "List it in a manifest, with its subject and its sfreq.",
    **dict.fromkeys((".xls", ".ods"), "Save the manifest as CSV or .xlsx."),
}


def find(path: Path) -> Iterator[Listing]:
    """List the recording at ``path``, whose subject is named after the file."""
    if mend := _MENDS.get(path.suffix.lower()):
        raise InputError(f"{path} cannot be a source. {mend}")
    name = split_member(path)[0].name
    subject = name.partition(".")[0]
    read = partial(open_recording, path, name=name, subject=subject)
    yield Listing(name, subject, read, companions(path))
