"""Text tables, as spreadsheets and scripts save them."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import webencodings

from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.files import atomic

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 64 * 2**20
MAX_TITLE_LINES = 20
GAPS = frozenset({"", "n/a", "na", "nan", "null", "none", "#n/a"})

_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")


@dataclass(slots=True)
class Row:
    """One row of a table: its cells by lower-case column name, exactly as typed."""

    path: Path
    line: int
    cells: dict[str, str]

    def error(self, message: str) -> InputError:
        """Return an error that names this row."""
        return InputError(f"{self.path}, line {self.line}: {message}")

    def text(self, column: str) -> str:
        """Return a cell that must be filled, without surrounding space."""
        if not (text := self.cells.get(column, "").strip()):
            raise self.error(f"'{column}' is empty. Fill it in.")
        return text

    def optional(self, column: str) -> str | None:
        """Return a cell without surrounding space, or None if it is absent or a gap like n/a."""
        text = self.cells.get(column, "").strip()
        return None if text.lower() in GAPS else text

    def number(self, column: str) -> float | None:
        """Return a cell as a number with a decimal point or comma, or None if it is a gap."""
        if (text := self.optional(column)) is None:
            return None
        if "," in text and _THOUSANDS.fullmatch(text) and not self._has_decimal_commas:
            raise self.error(
                f"{column} '{text}' may hold a decimal comma or a thousands separator. "
                f"Write {text.replace(',', '.')} or {text.replace(',', '')}."
            )
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            number = math.inf
        if not math.isfinite(number):
            raise self.error(f"{column} must be a number, got '{text}'.")
        return number

    @property
    def _has_decimal_commas(self) -> bool:
        """Whether some cell's comma cannot be a thousands separator."""
        pattern = r"[+-]?(0,\d+|\d+,(\d{1,2}|\d{4,}))"
        return any(re.fullmatch(pattern, cell.strip()) for cell in self.cells.values())


def read_text(path: Path) -> str:
    """Return a text file in UTF-8, or as its byte-order mark says, with uniform line ends."""
    with reading(path, "text (save it as UTF-8)"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is larger than the {MAX_BYTES >> 20} MiB allowed for text. "
                "Divide it, or save signals as .npy or NIfTI."
            )
        text = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    return io.StringIO(text, newline=None).read()


def read_table(path: Path, required: Collection[str]) -> list[Row]:
    """Read a table with the ``required`` columns, between tabs, commas, semicolons or spaces.

    Lines above the header, empty rows and the letter case of the header make no difference.
    """
    lines = io.StringIO(read_text(path)).readlines()
    first, separator, header = _find_header(path, lines, required)
    rows = []
    for line, cells in itertools.islice(_split(path, lines, first, separator), 1, None):
        if not "".join(cells).strip():
            continue
        if header[0] in cells[0].lower() and _column_names(cells) == header:  # files were joined
            continue
        row = Row(path, line, dict(zip(header, cells, strict=False)))
        if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
            raise row.error(
                f"{len(cells)} cells under {len(header)} columns. "
                f"Put quotes around cells that contain {separator!r}."
            )
        rows.append(row)
    if not rows:
        raise InputError(f"{path} has a header but no rows. Add at least one.")
    return rows


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """Write a CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def quote(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    texts = table.select_dtypes(exclude=["number", "bool"]).map(quote)
    with atomic(path) as scratch:
        quoted = table.assign(**{str(name): column for name, column in texts.items()})
        header = [str(quote(name)) for name in quoted.columns]
        quoted.to_csv(scratch, header=header, index=False, lineterminator="\r\n")


def unquote(cell: str) -> str:
    """Return the text that `write_table` wrote as ``cell``."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _find_header(
    path: Path, lines: list[str], required: Collection[str]
) -> tuple[int, str, list[str]]:
    """Return the header's index in ``lines``, its separator and its column names."""
    if not lines:
        raise InputError(f"{path} is empty. It needs the columns {', '.join(required)}.")
    n_found = -1
    for at, guess in itertools.product(range(len(lines[:MAX_TITLE_LINES])), "\t,;| "):
        names = _column_names(lines[at].split(guess))
        if (count := len({*required} & {*names})) > n_found:
            n_found, index, separator, header = count, at, guess, names
        if n_found == len(required):  # split it again, now with regard to quotation marks
            header = _column_names(next(_split(path, lines, index, separator))[1])
            break
    if missing := [name for name in required if name not in header]:
        found = name_some([repr(name[:40]) for name in header], limit=12)
        raise InputError(f"{path} has no column {' or '.join(map(repr, missing))}; found {found}.")
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named '{repeated[0]}'. Keep one.")
    return index, separator, header


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().strip("\"'").strip().lower() for cell in cells]


def _split(
    path: Path, lines: list[str], first: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row, from the header at index ``first``."""
    if separator == "\t":
        # BIDS does not quote, so a lone quotation mark is text; spreadsheets quote whole cells.
        for number, line in enumerate(lines[first:], first + 1):
            cells = line.removesuffix("\n").split("\t")
            if '"' in line:
                cells = [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]
            yield number, cells
        return
    # The header shows whether spaces follow the separators. If not, a space is text.
    is_spaced = separator == " " or f"{separator} " in lines[first]
    reader = csv.reader(lines[first:], delimiter=separator, strict=True, skipinitialspace=is_spaced)
    try:
        for cells in reader:
            yield first + reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {first + reader.line_num}: {error}. Check the quotation marks."
        ) from error
