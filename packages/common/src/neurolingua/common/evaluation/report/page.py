"""Filling the report's template. The page is one file that loads nothing else."""

from collections.abc import Sequence
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from neurolingua.common.evaluation.evidence import SIGNIFICANCE, Chance
from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.evaluation.report import figures
from neurolingua.common.storage.run_folder import MONITOR, RunFolder, read_csv
from neurolingua.neurodata.recordings.recording import Segment
from neurolingua.neurodata.splitting.splits import Split

_PART_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}


def render(
    title: str,
    run: RunFolder,
    folds: Sequence[RunFolder],
    splits: Sequence[Split],
    findings: Findings,
    sections: Sequence[Section],
) -> str:
    """Return the report of ``run``, whose models lie in ``folds``."""
    headline = findings.evidence[0]
    histories = [h for fold in folds if len(h := read_csv(fold.history))]
    with figures.style():
        pictures = {
            "evidence": figures.embed(figures.plot_evidence(headline, title)),
            "subjects": figures.embed(figures.plot_subjects(headline, title)),
            "history": histories and figures.embed(figures.plot_history(histories, MONITOR)),
        }
        drawn = [(s, s.figure and figures.embed(s.figure)) for s in sections]
    recordings = [s.recording for segments in splits[0].parts.values() for s in segments]

    def is_beaten(chance: Chance) -> bool:
        return chance.p_value < SIGNIFICANCE and not findings.confound

    return template("report.html").render(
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


def template(name: str) -> Template:
    """Return one of the pages that lie beside this file. It escapes all that it is given."""
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["score"] = lambda value: f"{value:z.3f}".replace("-", "\N{MINUS SIGN}")
    environment.filters["sentence"] = lambda text: text[:1].upper() + text[1:]
    environment.filters["duration"] = _duration
    return environment.get_template(name)


def _describe(name: str, segments: Sequence[Segment]) -> dict[str, object]:
    return {
        "name": name,
        "subjects": len({segment.subject for segment in segments}),
        "recordings": len({(s.subject, s.recording.name) for s in segments}),
        "seconds": sum(segment.duration for segment in segments),
    }


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
