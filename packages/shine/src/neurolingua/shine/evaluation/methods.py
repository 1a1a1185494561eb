"""SHINE's sentences in the methods paragraph. Each says only what the run did."""

from collections.abc import Iterator, Mapping
from typing import Any

from neurolingua.common.evaluation.report.methods import say_all
from neurolingua.shine.data.predictors import COMPETITOR
from neurolingua.shine.data.targets import read_competitor
from neurolingua.shine.training.datamodule import ShineDataModule

_AUDIO = (
    "From the audio, the envelope was computed as the sum of 28 gammatone bands from 50 to 5,000 "
    "Hz, each raised to the power 0.6."
)
_LINEAR = (
    "A ridge-regularised Wiener filter, with lags of up to 1 s either way, was fitted to each "
    "subject in training, and adapted to each recording's covariance without labels. A regression "
    "on the covariance of 0.25 s frames at 12 to 20 Hz, whitened per recording, was added to it."
)
_CUES = "a fixed weighted mean of r for the envelope, its log change, that change's size and onsets"


def describe_model(model: Mapping[str, Any], data: ShineDataModule) -> Iterator[str]:
    """Yield the sentences for a run with these ``--model`` settings."""
    bands = f"{data.n_outputs - 1 - data.detection} spectral bands"
    names = {"envelope": "the speech envelope", "mel": bands, "speech": "the presence of speech"}
    yield f"The decoder reconstructed {say_all([names[kind] for kind in data.kinds])}."
    if "envelope" in data.kinds and all(segment.recording.sounds for segment in data.design):
        yield _AUDIO
    if model["linear"]:
        yield _LINEAR
        if any(segment.subject not in data.input_spec.subjects for segment in data.split.test):
            yield "Other subjects were decoded by one filter that was fitted to all of those."
    if network := model["network"]:
        changes = f" (ablated: {', '.join(model['ablations'])})" if model["ablations"] else ""
        yield (
            f"The network {'SHINE' if network == 'shine' else network}{changes}, as in Xu et al. "
            f"(2026), was trained by AdamW (learning rate {model['lr']:g}) to maximise Pearson's "
            f"r, in batches of {data.batch_size} windows of {data.window / data.sfreq:g} s. "
            f"Validation data chose the epoch{' and its blend with the filters' * model['linear']}."
        )
    if any(data.refit_segments()):
        yield "All linear models were then refitted on the training and validation data together."
    if "envelope" in data.kinds:
        yield (
            f"The match of a window to a sound was {_CUES if model['linear'] else 'the envelope r'}"
            ". Match-mismatch compared the sound that was heard with that 1 s before or after it."
        )
        if any(read_competitor(segment) is not None for segment in data.split.test):
            yield (
                "The decoder was trained on the attended talker alone. In windows that did not "
                "overlap, the talker with the better match was taken to be attended. The intervals "
                "of that accuracy were widened to at least the binomial ones."
            )
    if groups := [*data.predictors.unique()]:
        yield (
            f"Temporal response functions to {say_all(groups)} were fitted to each subject in "
            f"training by ridge regression, at lags of {data.responses.tmin:g} to "
            f"{data.responses.tmax:g} s, with a cross-validated penalty per predictor."
        )
        if groups[1:]:
            yield "A predictor's contribution was the fall in test r when it was left out."
        if COMPETITOR in groups[1:]:
            yield "To compare the talkers' responses, both took the smaller of their penalties."
