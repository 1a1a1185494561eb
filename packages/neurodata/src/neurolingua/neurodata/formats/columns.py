"""Tables of times by channels, with or without a header."""

import csv
import io
import re
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import webencodings

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.io.tables import GAPS, MAX_TITLE_LINES, read_cells
from neurolingua.neurodata.recordings.signals import Floats

SUFFIXES = (".txt", ".csv", ".tsv", ".1d", ".xlsx")
_NUMBER = re.compile(r"[+-]?([.,]?\d[\d.,]*(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
_ERROR = re.compile(r"#?[A-Z/0]+!")  # a spreadsheet's, such as #DIV/0!
_NOT_A_CHANNEL = re.compile(
    r"|(unnamed|time|timestamp|sample|second|index|epoch|trial|run|subject|session|condition|label)"
    r"s?([\W_].*)?",
    re.IGNORECASE,
)


def has_words(source: Path | pd.DataFrame) -> bool:
    """Tell whether a table has a column ``word``, and so one response per word."""
    lines = _head(source)[:MAX_TITLE_LINES] if isinstance(source, Path) else source.columns
    pattern = r"(^|[\t,;| ])[\"']?word[\"']?([\t,;| ]|$)"
    return any(re.search(pattern, str(line), re.IGNORECASE) for line in lines)


def read_columns(source: Path | pd.DataFrame) -> tuple[Floats, list[str] | None, tuple[str, ...]]:
    """Return ``(n_chans, n_times)``, the channels' names, and the columns that are no channels.

    Those are text, labels, and clocks, which rise in even steps.
    """
    table = _parse(source) if isinstance(source, Path) else source
    names = np.array([*map(str, table)])
    is_label = np.array([bool(_NOT_A_CHANNEL.fullmatch(name)) for name in names])
    is_named = not np.char.isdecimal(names[~is_label]).all()
    with reading(source, "numbers") if isinstance(source, Path) else nullcontext():
        numbers = table.replace(",", ".", regex=True).apply(pd.to_numeric, errors="coerce")
        values = numbers.to_numpy(float, na_value=np.nan).T
    steps = np.diff(values[:, :1000])
    is_kept = np.isfinite(values).any(axis=1) & ~is_label
    if steps.shape[1] > 8:
        is_kept &= ~(np.ptp(steps, axis=1) < 0.5 * steps.mean(axis=1))
    where = source if isinstance(source, Path) else "The table"
    for row, column in np.argwhere(table.notna().to_numpy() & np.isnan(values.T) & is_kept)[:1]:
        raise InputError(
            f"{where} has '{table.iloc[row, column]!s:.40}' in column {column + 1} of sample "
            f"{row + 1}. Make it a plain number."
        )
    if not is_kept.any():
        raise InputError(f"{where} has no column of samples. Give one column per channel.")
    dropped = [name if is_named and name else f"column {at + 1}" for at, name in enumerate(names)]
    kept = names[is_kept].tolist() if is_named else None
    return values[is_kept].astype(np.float32), kept, tuple(np.array(dropped)[~is_kept].tolist())


def _open(path: Path) -> TextIO:
    if path.suffix.lower() == ".xlsx":
        sheet = read_cells(path, [r"word|-?\d+\.\d+"])
        return io.StringIO(re.sub(r"(?m)^(?=\t*\n)", '""', sheet))  # an empty cell is a gap
    with path.open("rb") as file:
        is_wide = webencodings.decode(file.read(2), "utf-8")[1].name != "utf-8"
    return path.open(encoding="utf-16" if is_wide else "utf-8-sig")


def _head(path: Path) -> list[str]:
    with reading(path, "text (save it as UTF-8)"), _open(path) as text:
        lines = islice(text, 3 * MAX_TITLE_LINES)  # Excel's "sep=," is no header
        return ["" if line.startswith("sep=") else line.strip("\n") for line in lines]


def _is_sample(cell: str) -> bool:
    return bool(cell and (_NUMBER.fullmatch(cell) or cell.lower() in GAPS or _ERROR.match(cell)))


def _parse(path: Path) -> pd.DataFrame:
    lines = _head(path)
    last = max(lines[::-1][:10], key=lambda line: len(re.findall(r"\d", line)), default="").strip()
    separator = next((mark for mark in "\t;|," if mark in last), " ")
    if separator == "," and re.search(r"\d +[+-]?\d(?!\d?:)", last):  # not a date and time
        separator = " "
    split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    with reading(path, "a table of times by channels"):
        rows = [[cell.strip() for cell in next(split([line.strip(" #%")]), [])] for line in lines]
    is_data = [2 * sum(map(_is_sample, row)) > len([*filter(None, row)]) for row in rows]
    if not any(is_data):  # as many columns of labels as of samples, or more
        is_data = [any(map(_NUMBER.fullmatch, row)) for row in rows]
    if not any(is_data):
        raise InputError(f"{path} has neither a column 'word' nor rows of numbers. Check the file.")
    first = is_data.index(True)
    cells, counts = [*filter(None, rows[first])], [*map(str, range(len(rows[first]) + 1))]
    if rows[first][1:] and "." in last and cells in (counts[: len(cells)], counts[1:]):
        first += 1  # channels that are named by number
    # A header lies below any empty row that ends the titles.
    top = max((at for at in range(1, first) if any(rows[at]) > any(rows[at - 1])), default=0)
    titles = [row for row in rows[top:first] if 2 * len([*filter(None, row)]) >= len(rows[first])]
    header = min(
        titles, key=lambda row: abs(len([*filter(None, row)]) - len(rows[first])), default=[]
    )
    # Below the header, a row with a faulty cell is a sample. Skipping it would shift all others.
    while header and (above := rows[first - 1]) != header:
        if header[1:]:
            is_sample = len(above) == len(header) and any(map(_NUMBER.fullmatch, above))
        else:
            is_sample = bool(re.search(r'\b\d|^""$', lines[first - 1]))
        if not is_sample:
            break
        first -= 1
    if separator == "," and len(header) != 2 and re.fullmatch(r"[+-]?\d+,\d+(e.*)?", last, re.I):
        raise InputError(
            f"{path} has '{last}': two columns, or a decimal comma? "
            "Add a header with both names, or use decimal points."
        )
    with reading(path, "a table of times by channels"), _open(path) as text:
        table = pd.read_csv(
            text,
            sep=r"\s+" if separator == " " else separator,
            header=None,
            skiprows=first,
            decimal="," if separator != "," and "," in last else ".",
            skipinitialspace=True,
            low_memory=False,
        )
    table = table.loc[: table.last_valid_index()]
    if header[1:] and len(header) == table.shape[1] - 1:  # R's row names, or a separator at the end
        header.insert(len(header) if table.iloc[:, -1].isna().all() else 0, "column 1")
    if len(header) == table.shape[1]:
        return table.set_axis(header, axis=1)
    if header[1:] and separator != " ":
        raise InputError(f"{path} has {len(header)} names for {table.shape[1]} columns. Name all.")
    return table
