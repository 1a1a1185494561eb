"""The DTU data set: 18 people's EEG while they listen to the same 50 s of speech.

Recorded by Fuglsang, Wong and Hjortkjær (2018) and prepared by Accou et al. (2023).
"""

from collections.abc import Collection, Iterator
from functools import partial
from importlib import resources
from pathlib import Path

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.formats.published import dtu_subject, read_dtu
from neurolingua.neurodata.recordings.listing import Listing

URL = (
    "https://raw.githubusercontent.com/exporl/vlaai/"
    "9af13054bf73188e9c248f249f44ecc0cd02f6c5/evaluation_datasets/DTU/"
)


def find(folder: Path) -> Iterator[Listing]:
    """List the ``DTU_S<subject>_<trial>.npz`` files in ``folder``; any subset will do."""
    with reading(folder, "a folder of DTU files"):
        paths = sorted(path for path in folder.iterdir() if dtu_subject(path.name))
    if not paths:
        raise InputError(f"{folder} holds no files named like DTU_S1_000.npz. Check the path.")
    for path in paths:
        yield Listing(path.name, dtu_subject(path.name), partial(read_dtu, path), (path,))


def checksums() -> dict[str, str]:
    """Return the SHA-256 of each published file, by name."""
    lines = resources.files(__package__).joinpath("dtu-sha256.txt").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def download(folder: Path, subjects: Collection[str] | None = None) -> None:
    """Fetch the files of ``subjects`` (by default all, 150 MB) that ``folder`` lacks."""
    import pooch  # slow to import, and needed once

    registry = checksums()
    store = pooch.create(folder, base_url=URL, registry=registry)
    names = [name for name in registry if subjects is None or dtu_subject(name) in subjects]
    if not names:
        raise InputError(f"DTU's subjects are 1 to 18; got {', '.join(subjects or ())}.")
    for name in names:
        try:
            store.fetch(name)
        except (OSError, ValueError) as error:  # no connection; a wrong checksum
            cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
            raise InputError(
                f"{URL}{name} could not be downloaded ({cause}).\n"
                "Try again, or name a folder of DTU files with --data.source."
            ) from error
