"""SHINE's steps in the commands ``demo``, ``fit`` and ``test``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.common.cli.system import System
from neurolingua.common.evaluation.evidence import in_headline
from neurolingua.common.evaluation.findings import Findings, Section
from neurolingua.common.linear.baseline import RidgeBaseline
from neurolingua.common.linear.forward import lag_range
from neurolingua.common.linear.toeplitz import EXACT, ROUGH
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.training.stages import Stages
from neurolingua.neurodata.io.tables import write_table
from neurolingua.neurodata.io.threads import in_threads
from neurolingua.shine.data.batches import SpeechExample
from neurolingua.shine.data.predictors import Predictors
from neurolingua.shine.data.targets import read_competitor, read_target
from neurolingua.shine.decoding.decoder import Decoder, Readout
from neurolingua.shine.decoding.detection import choose_threshold
from neurolingua.shine.evaluation import scoring
from neurolingua.shine.evaluation.evoked import write_responses
from neurolingua.shine.evaluation.forward import ForwardModel
from neurolingua.shine.evaluation.methods import describe_model
from neurolingua.shine.evaluation.patterns import Patterns
from neurolingua.shine.evaluation.predictions import PredictedTrial, Predictions, responses_of
from neurolingua.shine.evaluation.responses import Responses, ResponseScores
from neurolingua.shine.training.datamodule import ShineDataModule
from neurolingua.shine.training.module import ShineModule

_RIDGE, _PREDICTIONS, _SAMPLE = "ridge.npz", "predictions.npz", "sample.npy"
_FORWARD = "forward.npz"


class ShineSystem(System[ShineDataModule, Predictions]):
    """Speech reconstruction, with ridge over lags as its baseline."""

    title = "SHINE"
    module_class = ShineModule
    hidden_options = tuple(
        f"data.preprocessing.{name}"
        for name in (
            "emg_features",
            "detrend",
            "confounds",
            "lag",
            "causal",
            "activity",
            "smoothing",
        )
    )
    rare_options = (
        *("data.sampling", "data.preprocessing.speech", "model.ablations", "model.correlation"),
        *("model.attention_dropout", "model.auxiliary_weight", "model.mixing", "model.schedule"),
        *("model.average_decay", "model.overlap", "model.scoring", "model.probation"),
    )

    def name_model(self, settings: Mapping[str, Any]) -> str:
        names = {"shine": self.title, None: f"{self.title}'s linear path"}
        return names.get(settings["network"]) or settings["network"]

    def describe(self, config: Mapping[str, Any], data: ShineDataModule) -> list[str]:
        return [*describe_model(config["model"], data)]

    def train(self, module: ShineModule, data: ShineDataModule, stages: Stages) -> Checkpoint:
        if module.decoder.has_network:
            return stages.fit(module, data)
        trainer = stages.trainers.for_training(stages.run.path, [], stages.loggers)
        history = pd.DataFrame(trainer.validate(module, data, verbose=False))
        if trainer.is_global_zero:
            write_table(stages.run.history, history.assign(epoch=0, step=0, seconds=0.0))
        return module.export()

    def calibrate(
        self, checkpoint: Checkpoint, module: ShineModule, data: ShineDataModule, stages: Stages
    ) -> Checkpoint:
        module.restore(checkpoint)  # the best epoch's blend
        slopes = None
        if "envelope" in data.kinds:  # before the refit, which sees the validation data
            best = Decoder.from_checkpoint(checkpoint).to(stages.device)
            slopes = best.calibrate_attention(data.split.val)
        module.refit(data)
        return checkpoint | module.learned() | {"attention_slopes": slopes}

    def predict(self, data: ShineDataModule, run: RunFolder, stages: Stages) -> list[Any]:
        module = ShineModule.load_from_checkpoint(run.model, "cpu", weights_only=True)
        module.with_cues = True
        return stages.gather(module, data)

    def fit_baseline(self, data: ShineDataModule, run: RunFolder) -> None:
        pairs, more = (data.pairs("train"), data.pairs("val")), data.refit_pairs()
        tuned = RidgeBaseline.fit(*pairs, data.sfreq, ROUGH if more else EXACT)
        baseline = tuned.refit(more) if more else tuned
        if "speech" in data.kinds:
            baseline = _with_threshold(baseline, tuned, data.examples("val"))
        baseline.save(run.path / _RIDGE)
        if (predictors := Predictors.measure(data.predictors, data.split.train)).names:
            lags = lag_range(data.responses.tmin, data.responses.tmax, data.sfreq)
            segments = [*data.split.train, *data.refit_segments()]
            model = ForwardModel.fit(segments, data.preprocessing, predictors, lags)
            model.save(run.path / _FORWARD)

    def collect(
        self, outputs: Sequence[dict[int, Readout]], data: ShineDataModule, run: RunFolder
    ) -> Predictions:
        baseline = RidgeBaseline.load(run.path / _RIDGE)
        predicted = {position: array for batch in outputs for position, array in batch.items()}
        segments, examples = data.split.test, data.examples("test")
        is_new = [segment.subject not in data.input_spec.subjects for segment in segments]
        is_headline = in_headline(is_new, data.split.holds_out_subjects)
        is_trained = data.trained_stimuli()
        places = {r: at for at, r in enumerate(dict.fromkeys(s.recording for s in data.design))}
        # The data may lack the model's Mel bands.
        rows = [*range(data.n_outputs - data.detection), *[-1] * data.detection]
        trials = []
        ridges = in_threads(lambda e: baseline.predict(e.signal, e.subject), examples)
        for (position, subject, *_), ridge in zip(examples, ridges, strict=True):
            segment = segments[position]
            ridge["best"] = ridge[baseline.best]
            trials.append(
                PredictedTrial(
                    recording=str(segment),
                    subject=subject,
                    is_new=is_new[position],
                    is_headline=is_headline[position],
                    is_trained=is_trained[position],
                    prediction=predicted[position].output[rows],
                    cues=predicted[position].cues,
                    target=read_target(segment, data.kinds),
                    ridge={kind: y[rows].astype(np.float32) for kind, y in ridge.items()},
                    place=places[segment.recording],
                    start=segment.start,
                    competitor=read_competitor(segment) if "envelope" in data.kinds else None,
                )
            )
        patterns = Patterns.measure(examples, [t.prediction for t in trials], segments[0].recording)
        simulated = data.input_spec.simulated or any(s.recording.simulated for s in segments)
        responses = None
        if (path := run.path / _FORWARD).exists():  # runs before format 4 have none
            model = ForwardModel.load(path)
            responses = Responses.measure(model, segments, data.preprocessing, is_headline)
        best, design = baseline.best, list(places)
        return Predictions(
            trials, data.sfreq, data.kinds, best, simulated, patterns, design, responses
        )

    def save(self, predictions: Predictions, data: ShineDataModule, run: RunFolder) -> None:
        predictions.save(run.path / _PREDICTIONS)
        if data.reader == "simulated":  # a file for trying out decode
            np.save(run.path / _SAMPLE, data.split.test[0].signal.read())

    def assess(self, folds: Mapping[int, Predictions]) -> Findings:
        findings, responses = scoring.assess(folds), responses_of(folds.values())
        return ResponseScores(responses).extend(findings) if responses else findings

    def save_joint(self, folds: Sequence[Predictions], run: RunFolder) -> None:
        if responses := responses_of(folds):
            write_responses(run, responses, folds[0].patterns.positions)

    def illustrate(self, folds: Sequence[Predictions]) -> list[Section]:
        from neurolingua.shine.evaluation import report  # matplotlib is slow to import

        return report.illustrate(folds)

    def illustrate_scores(self, findings: Findings) -> list[Section]:
        from neurolingua.shine.evaluation import report

        return report.illustrate_attention(findings)


def _with_threshold(
    baseline: RidgeBaseline, tuned: RidgeBaseline, val: Sequence[SpeechExample]
) -> RidgeBaseline:
    """Shift each kind's speech row, so that 0.5 is the best threshold of the ridge before refit."""
    outputs = [tuned.predict(example.signal, example.subject) for example in val]
    is_speech = np.concatenate([example.target.read()[-1] > 0 for example in val])
    decoders = {}
    for kind, ridges in baseline.decoders.items():
        shift, values = np.zeros_like(ridges[0].bias), np.hstack([y[kind][-1] for y in outputs])
        shift[-1] = 0.5 - choose_threshold(values, is_speech)
        decoders[kind] = [replace(ridge, bias=ridge.bias + shift) for ridge in ridges]
    return replace(baseline, decoders=decoders)


SYSTEM = ShineSystem()
