"""fMRI responses to 180 words (Pereira et al. 2018), as reduced by Hollenstein et al. (2019)."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from neurolingua.neurodata.formats.opening import open_recording
from neurolingua.neurodata.recordings.listing import Listing


def find(root: Path) -> Iterator[Listing]:
    """List the tables in ``root`` whose names end in a subject, as ``..._M01.txt`` does."""
    for path in sorted(root.glob("*.txt")):
        if found := re.search(r"(?:^|_)([MP]\d+)$", path.stem):
            read = partial(open_recording, path, name=path.name, subject=found[1])
            yield Listing(path.name, found[1], read, (path,))
