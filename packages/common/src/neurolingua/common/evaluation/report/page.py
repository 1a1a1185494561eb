"""Writing the report: a page that loads nothing else, with its figures and methods as files."""

import re
from collections.abc import Sequence
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib.figure import Figure

from neurolingua.common.evaluation.evidence import SIGNIFICANCE, Chance
from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.evaluation.report import figures
from neurolingua.common.evaluation.report.methods import say_duration
from neurolingua.common.storage.run_folder import MONITOR, RunFolder, read_csv, write_text
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.splitting.splits import Split

_PART_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}


def write_report(
    title: str,
    run: RunFolder,
    folds: Sequence[RunFolder],
    splits: Sequence[Split],
    findings: Findings,
    sections: Sequence[Section],
    methods: str,
) -> None:
    """Write the report of ``run``, whose models lie in ``folds``."""
    headline = findings.evidence[0]
    histories = [h for fold in folds if len(h := read_csv(fold.history)) and h["seconds"].any()]
    run.figures.mkdir(exist_ok=True)
    names: list[str] = []

    def keep(name: str, figure: Figure) -> str:
        """Write a figure's file, and return its data URL."""
        names.append(name := re.sub(r"\W+", "-", name.lower()).strip("-")[:60])
        suffix = f"-{n}" if (n := names.count(name)) > 1 else ""
        svg = figures.as_svg(figure, findings.simulated)
        write_text(run.figures / f"{name}{suffix}.svg", svg)
        return figures.embed(svg)

    with figures.style():
        plots = {
            "score": figures.plot_evidence(headline, title),
            "subjects": figures.plot_subjects(headline, title),
        }
        if len(conditions := headline.conditions):
            plots["conditions"] = figures.plot_groups(
                conditions, title, "Condition", headline.label
            )
        if histories:
            plots["training"] = figures.plot_history(histories, MONITOR)
        pictures = {name: keep(name, figure) for name, figure in plots.items()}
        drawn = [(s, s.figure and keep(s.title, s.figure)) for s in sections]
    recordings = [s.recording for segments in splits[0].parts.values() for s in segments]

    def is_beaten(chance: Chance) -> bool:
        return chance.p_value < SIGNIFICANCE and not findings.confound

    page = template("report.html").render(
        title=title,
        name=run.path.resolve().name,
        findings=findings,
        headline=headline,
        significance=SIGNIFICANCE,
        ruled_out=[chance for chance in headline.chances if is_beaten(chance)],
        remaining=[chance for chance in headline.chances if not is_beaten(chance)],
        cleaned={
            recording.name: recording.cleaning for recording in recordings if recording.cleaning
        },
        pictures=pictures,
        methods=methods,
        max_dots=figures.MAX_DOTS,
        sections=drawn,
        splits=splits,
        shared_stimulus=next(filter(None, (split.shared_stimulus for split in splits)), None),
        parts=[
            _describe(_PART_NAMES[part], segments) for part, segments in splits[0].parts.items()
        ],
        example=recordings[0],
        dropped=sorted({name for recording in recordings for name in recording.dropped_channels}),
        histories=histories,
        config=run.config.read_text(encoding="utf-8"),
        version=version("neurolingua-common"),
    )
    write_text(run.methods, methods + "\n")
    write_text(run.report, page)


def template(name: str) -> Template:
    """Return one of the pages that lie beside this file. It escapes all that it is given."""
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["score"] = lambda value: f"{value:z.3f}".replace("-", "\N{MINUS SIGN}")
    environment.filters["sentence"] = lambda text: text[:1].upper() + text[1:]
    environment.filters["duration"] = say_duration
    return environment.get_template(name)


def _describe(name: str, segments: Sequence[Segment]) -> dict[str, object]:
    return {
        "name": name,
        "subjects": len({segment.subject for segment in segments}),
        "recordings": len({(s.subject, s.recording.name) for s in segments}),
        "seconds": sum(segment.duration for segment in segments),
    }
