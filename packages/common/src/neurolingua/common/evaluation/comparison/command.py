"""The command line of ``compare``. It imports the rest late, so that help is quick."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.commands import BriefErrors

logger = logging.getLogger(__name__)


def compare(package: str, usual_scores: Sequence[str], arguments: Sequence[str]) -> None:
    """Run ``PACKAGE compare``, by those of ``usual_scores`` that the runs have."""
    parser = BriefErrors(
        prog=f"{package} compare",
        description="Print a table of runs, and write it as Markdown, CSV and a page with plots.",
    )
    parser.add_argument("runs", type=Path, nargs="+", help="run folders, or folders of them")
    parser.add_argument(
        "--out", type=Path, default="comparison", help="the folder to write (default: comparison)"
    )
    parser.add_argument("--against", metavar="ROW", help="by default 'default', or the first row")
    parser.add_argument("--scores", metavar="KEY", nargs="+", help="keys of metrics.json")
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    args = parser.parse_args(arguments)

    from neurolingua.common.evaluation.comparison.page import check_free, write
    from neurolingua.common.evaluation.comparison.rows import find_rows
    from neurolingua.common.evaluation.comparison.summary import Comparison

    check_free(out := args.out.expanduser())
    rows, unfinished = find_rows(args.runs, package)
    named = {row.name: row for row in rows}
    if args.against and args.against not in named:
        raise InputError(f"--against {args.against} is not one of {name_some([*named])}.")
    known = {key for row in rows for run in row.runs for key in run.metrics}
    keys = list(dict.fromkeys(args.scores or [key for key in usual_scores if key in known]))
    if missing := [key for key in keys or usual_scores if key not in known]:
        raise InputError(f"No run has the score {missing[0]}. Name keys of metrics.json.")
    reference = named.get(args.against or "default", rows[0])
    comparison = Comparison(rows, reference, keys, unfinished)
    page = write(comparison, package, out)
    if args.json:
        tables = {"scores": comparison.table, "slopes": comparison.slopes}
        records = {name: json.loads(t.to_json(orient="records")) for name, t in tables.items()}
        print(json.dumps({"cautions": list(comparison.cautions()), **records}, indent=2))
    else:
        print(comparison.markdown(), end="")
    logger.info("Page: %s", page)
