"""fMRI of people who see blocks of pictures (Haxby et al. 2001), as PyMVPA distributes it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from neurolingua.neurodata.formats.events import read_events
from neurolingua.neurodata.formats.opening import open_recording
from neurolingua.neurodata.readers._presence import first_present, list_or_skip
from neurolingua.neurodata.recordings.listing import Listing, Skipped
from neurolingua.neurodata.recordings.recording import Recording

TR = 2.5  # s


def find(root: Path) -> Iterator[Listing | Skipped]:
    """List the ``sub*/BOLD/task*_run*`` folders in ``root``, with ``bold`` or ``bold_1slice``.

    Each block is an event, whose word is its category. Scrambled pictures have none.
    """
    for folder in sorted(root.glob("sub*/BOLD/task*_run*")):
        subject, events = folder.parents[1].name, folder / "bold_events.tsv"
        name = f"{subject}/{folder.name}"
        image = first_present(folder / "bold.nii.gz", folder / "bold_1slice.nii.gz")
        read = partial(_read, name, subject, image, events)
        yield list_or_skip(name, subject, read, {"image": image, "events table": events})


def _read(name: str, subject: str, image: Path, events: Path) -> Recording:
    blocks = read_events(events)
    words = blocks[blocks["text"] != "scrambledpix"].reset_index(drop=True)
    return open_recording(image, 1 / TR, name=name, subject=subject, events=words)
