"""Reading text and JSON, and reading and writing tables: CSV, TSV and Excel workbooks."""

import csv
import io
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import webencodings
from rapidfuzz.distance import OSA

from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.io.files import atomic

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 64 * 2**20
MAX_TITLE_LINES = 20
GAPS = frozenset({"", "n/a", "na", "nan", "null", "none", "#n/a"})

_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TSV_CELL = re.compile(rf"(?:^|\t)({_QUOTED.pattern}(?=\t|$)|[^\t]*)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_FORMULA = re.compile(r"'*\s*[=+@-]|'*[\t\r]")
# Words that people add to a column's name, and those that they use in place of ours.
_QUALIFIER = re.compile(
    r"s|secs?|seconds?|ms|msec|samples?|sampling|hz|in|code|value|id|no|nr|num|number|time|file"
    r"|filename|path|name|label"
)
_SYNONYMS = {
    **dict.fromkeys(("fs", "sr", "freq", "frequency", "rate", "srate", "samplerate"), "sfreq"),
    **dict.fromkeys(("stim", "stimuli", "audio", "envelope", "env", "feature"), "stimulus"),
    **dict.fromkeys(("trig", "marker"), "trigger"),
    **dict.fromkeys(("ch", "chan", "electrode", "ear", "side"), "channel"),
} | {"ses": "session", "sess": "session", "cond": "condition", "start": "onset", "stop": "end"}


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
            raise self.error(f"{column} must be a number, got '{text[:40]}'.")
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


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file."""
    with reading(path, "a JSON object"):
        return {**json.loads(read_text(path))}


def read_sentences(path: Path) -> list[str]:
    """Return the sentences of wrapped prose, of a list, or of ``name|transcript`` lines."""
    text = re.sub(r"^\S*\|", "\n", read_text(path), flags=re.MULTILINE)
    # Prose is wrapped, and ends its sentences with marks; a list has one to a line.
    is_prose = 10 * len(re.findall(r"[.!?]", text)) > text.count("\n")
    return re.split(r"[.!?]|\n\s*\n" if is_prose else r"[.!?\n]", text)


def read_list(path: Path, *columns: str) -> list[str]:
    """Return a file's lines. Of a table with a header, return only the wanted ``columns``.

    Each is a pattern that one name matches, in lower case. Their cells are joined by spaces.
    """
    lines = read_cells(path, columns).split("\n")
    is_table = path.suffix.lower() in (".csv", ".tsv", ".xlsx")
    width, names = 0, []
    for at, line in enumerate(lines[:MAX_TITLE_LINES]):
        head = [*filter(None, _column_names(re.split("[\t,;]" if is_table else "\t", line)))]
        found = [[name for name in head if re.fullmatch(column, name)] for column in columns]
        # "word" is an entry if it has a count beside it, or stands alone further down.
        is_entry = any(map(str.isdecimal, head)) if head[1:] else any(lines[:at]) or not is_table
        if {*map(len, found)} == {1} and len(head) > width and not is_entry:
            width, names = len(head), [name for (name,) in found]
    if not names:
        return lines
    rows = {row.line: row.cells for row in read_table(path, names)}
    return [" ".join(rows.get(at + 1, {}).get(n, "") for n in names) for at in range(len(lines))]


def read_table(source: "Path | pd.DataFrame", required: Collection[str]) -> list[Row]:
    """Read a table with the ``required`` columns, between tabs, commas, semicolons or spaces.

    Lines above the header, empty rows and the letter case of the header make no difference.
    An ``.xlsx`` workbook and a DataFrame are read as the text that they show.
    """
    if isinstance(source, Path):
        path, text = source, read_cells(source, [*map(re.escape, required)])
    else:
        path, text = Path("The DataFrame"), source.to_csv(sep="\t", index=False)
    lines = io.StringIO(text, newline=None).readlines()
    first, separator, header = _find_header(path, lines, required)
    rows = []
    for line, cells in itertools.islice(_split(path, lines, first, separator), 1, None):
        if not "".join(cells).strip():
            continue
        if header[1:] and header[0] in cells[0].lower() and _column_names(cells) == header:
            continue  # files were joined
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


def check_columns(rows: Sequence[Row], known: Collection[str]) -> tuple[str, ...]:
    """Return the columns that are not ``known``; refuse one that misspells a missing one."""
    columns = dict.fromkeys(column for row in rows for column in row.cells if column)
    ignored = tuple(column for column in columns if column not in known)
    for column, meant in itertools.product(ignored, known):
        if meant not in columns and _is_near(column, meant):
            raise InputError(
                f"{rows[0].path} has a column '{column}'. Call it '{meant}' "
                f"{'(in seconds) ' * (meant in ('onset', 'duration', 'tr'))}or remove it."
            )
    return ignored


def _is_near(column: str, name: str) -> bool:
    """Return whether ``column`` looks like a misspelling of ``name``, or a synonym."""
    if column.startswith("n_"):  # a count, as n_channels is
        return False
    if re.search(r"[\W_](name|label)$" if name == "trigger" else r"[\W_](name|label|id)$", column):
        return False  # it describes the row, as stimulus_name does

    def words(text: str) -> list[str]:
        found = re.findall(r"[^\W_]+", re.sub(r"[(\[].*", "", text))
        singular = [word.removesuffix("s") for word in found if not _QUALIFIER.fullmatch(word)]
        return sorted(_SYNONYMS.get(word, _SYNONYMS.get(f"{word}s", word)) for word in singular)

    given, wanted = words(column), words(name)
    n_typos = (len(name) > 4) + (len(name) > 10)  # in a short name, one makes another word
    spellings = ("".join(given), "".join(wanted)), (column, name)
    return (
        any(OSA.distance(*pair) <= n_typos for pair in spellings)
        or (name in ("onset", "trigger") and name in column and not re.search("end|stop", column))
        or (name == "bads" and given == ["bad", "channel"])
    )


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


def read_cells(path: Path, patterns: Collection[str]) -> str:
    """Return a text file, or between tabs a workbook's first sheet with cells like ``patterns``."""
    if path.suffix.lower() != ".xlsx":
        return read_text(path)
    import openpyxl

    def show(cell: Any) -> str:
        if isinstance(cell.value, int) and not cell.number_format.strip("0"):
            return str(cell.value).zfill(len(cell.number_format))  # 1, shown as 01
        return "" if cell.value is None else re.sub(r"[\t\r\n]", " ", str(cell.value))

    def count(text: str) -> int:
        cells = _column_names(re.split("[\t\n]", text))
        return sum(any(map(re.compile(pattern).fullmatch, cells)) for pattern in patterns)

    with reading(path, "an Excel workbook"):
        sheets = openpyxl.load_workbook(path, data_only=True).worksheets
        texts = ["".join("\t".join(map(show, row)) + "\n" for row in sheet) for sheet in sheets]
        return max(texts, key=count)


def _find_header(
    path: Path, lines: list[str], required: Collection[str]
) -> tuple[int, str, list[str]]:
    """Return the header's index in ``lines``, its separator and its column names."""
    if not lines:
        raise InputError(f"{path} is empty. It needs the columns {', '.join(required)}.")
    n_found = -1
    guesses = itertools.product(range(len(lines[:MAX_TITLE_LINES])), "\t,;| ")
    # Spaces come last, or a title such as "Word list" would be the header.
    for at, guess in sorted(guesses, key=lambda guess: guess[1] == " "):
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
        # A lone quotation mark is text; only whole cells are quoted, and those may hold tabs.
        for number, line in enumerate(lines[first:], first + 1):
            cells = line.removesuffix("\n").split("\t")
            if '"' in line:
                if len(cells) > lines[first].count("\t") + 1:
                    cells = _TSV_CELL.findall(line.removesuffix("\n"))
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
