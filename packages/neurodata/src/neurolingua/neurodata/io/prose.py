"""Finding the sentences in a text file."""

import re
from pathlib import Path

from neurolingua.neurodata.io.tables import read_text


def read_sentences(path: Path) -> list[str]:
    """Return the sentences of wrapped prose, of a list, or of ``name|transcript`` lines."""
    text = re.sub(r"^\S*\|", "\n", read_text(path), flags=re.MULTILINE)
    # Prose is wrapped, and ends its sentences with marks; a list has one to a line.
    is_prose = 10 * len(re.findall(r"[.!?]", text)) > text.count("\n")
    return re.split(r"[.!?]|\n\s*\n" if is_prose else r"[.!?\n]", text)
