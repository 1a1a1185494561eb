"""SHINE, as the shared commands see it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from neurolingua.common import workflow
from neurolingua.common.baseline import RidgeBaseline
from neurolingua.common.findings import Findings, Section
from neurolingua.common.runs import RunFolder
from neurolingua.common.system import System
from neurolingua.neurodata.recording import Part
from neurolingua.neurodata.signals import Floats, Signal
from neurolingua.shine import scoring
from neurolingua.shine.data import ShineDataModule
from neurolingua.shine.module import ShineModule
from neurolingua.shine.predictions import Predictions, Trial

_RIDGE, _PREDICTIONS, _SAMPLE = "ridge.npz", "predictions.npz", "sample.npy"


class ShineSystem(System[ShineDataModule, Predictions]):
    """Speech reconstruction, with ridge over lags as its baseline."""

    title = "SHINE"
    module_class = ShineModule
    data_class = ShineDataModule

    def fit_baseline(self, data: ShineDataModule, run: RunFolder) -> None:
        train, val = (_by_subject(data, part) for part in ("train", "val"))
        RidgeBaseline.fit(train, val, data.sfreq).save(run.path / _RIDGE)

    def collect(
        self, outputs: Sequence[dict[int, Floats]], data: ShineDataModule, run: RunFolder
    ) -> Predictions:
        baseline = RidgeBaseline.load(run.path / _RIDGE)
        predicted = {position: array for batch in outputs for position, array in batch.items()}
        segments = data.split.test
        is_new = [segment.subject not in data.schema.subjects for segment in segments]
        only_new = data.split.holds_out_subjects and any(is_new)
        trials = []
        for position, signal, target in data.examples("test"):
            segment = segments[position]
            ridge = baseline.predict(signal, segment.subject)
            ridge["best"] = ridge[baseline.best]
            trials.append(
                Trial(
                    recording=str(segment),
                    subject=segment.subject,
                    is_new=is_new[position],
                    is_headline=is_new[position] or not only_new,
                    prediction=predicted[position][: data.n_outputs],
                    target=target.read(),
                    ridge={
                        kind: y[: data.n_outputs].astype(np.float32) for kind, y in ridge.items()
                    },
                )
            )
        simulated = data.schema.simulated or any(s.recording.simulated for s in segments)
        return Predictions(trials, data.sfreq, baseline.best, simulated)

    def save(self, predictions: Predictions, data: ShineDataModule, run: RunFolder) -> None:
        predictions.save(run.path / _PREDICTIONS)
        if data.reader == "simulated":  # something to try decode on
            np.save(run.path / _SAMPLE, data.split.test[0].signal.read())

    def load(self, run: RunFolder) -> Predictions:
        return Predictions.load(run.path / _PREDICTIONS)

    def assess(self, folds: Sequence[Predictions]) -> Findings:
        return scoring.assess(folds)

    def illustrate(self, folds: Sequence[Predictions]) -> list[Section]:
        from neurolingua.shine.report import illustrate  # matplotlib is slow to import

        return illustrate(folds)


def _by_subject(data: ShineDataModule, part: Part) -> dict[str, list[tuple[Signal, Signal]]]:
    pairs = defaultdict(list)
    for position, signal, target in data.examples(part):
        pairs[data.split.parts[part][position].subject].append((signal, target))
    return dict(pairs)


def demo(arguments: Sequence[str]) -> None:
    """Run ``shine demo``."""
    workflow.fit(ShineSystem(), arguments, "demo")


def fit(arguments: Sequence[str]) -> None:
    """Run ``shine fit``."""
    workflow.fit(ShineSystem(), arguments)


def test(arguments: Sequence[str]) -> None:
    """Run ``shine test``."""
    workflow.test(ShineSystem(), arguments)
