"""Writing a comparison's folder: its tables, its plots, and a page that holds both."""

import json
from pathlib import Path

import pandas as pd

from neurolingua.common.evaluation.comparison.figures import draw
from neurolingua.common.evaluation.comparison.rows import differing
from neurolingua.common.evaluation.comparison.summary import Comparison
from neurolingua.common.evaluation.report import figures
from neurolingua.common.evaluation.report.page import template
from neurolingua.common.storage.run_folder import write_text
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.tables import write_table

_MARK = ".comparison"  # lists the plots that were written, which the next comparison removes


def check_free(out: Path) -> None:
    """Refuse to write among files that are not an earlier comparison's."""
    if not (out / _MARK).exists() and (out.is_file() or any(out.glob("[!.]*"))):
        raise InputError(f"{out} exists and is not a comparison. Choose a new or empty --out.")


def write(comparison: Comparison, package: str, out: Path) -> Path:
    """Write all files, and return the page's path."""
    with figures.style():
        drawn = draw(comparison)
        plots = {f"{name}.svg": figures.as_svg(figure) for name, (_, figure) in drawn.items()}
    out.mkdir(parents=True, exist_ok=True)
    earlier = (out / _MARK).read_text(encoding="utf-8").split() if (out / _MARK).exists() else []
    write_text(out / _MARK, "\n".join(sorted({*earlier, *plots})))
    for name, svg in plots.items():
        write_text(out / name, svg)
    write_text(out / "table.md", comparison.markdown())
    write_table(out / "table.csv", comparison.table)
    page = template("comparison.html").render(
        package=package,
        comparison=comparison,
        pictures=[(text, figures.embed(plots[f"{name}.svg"])) for name, (text, _) in drawn.items()],
        changes=_changes(comparison),
    )
    write_text(out / "index.html", page)
    for path in out.glob("*.svg"):
        if path.name in earlier and path.name not in plots:
            path.unlink()
    write_text(out / _MARK, "\n".join(plots))
    return out / "index.html"


def _changes(comparison: Comparison) -> pd.DataFrame:
    """Say how each row's settings depart from the reference's."""
    reference = comparison.reference
    changes = {
        row.name: ", ".join(
            f"{key}={json.dumps(row.settings[key], default=str, ensure_ascii=False)}"
            for key in differing([row.settings, reference.settings])
        )
        for row in comparison.rows
    }
    return pd.DataFrame(changes.items(), columns=["Row", f"Unlike {reference.name}"])
