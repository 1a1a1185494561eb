"""SHINE's scores, as functions of three means, so that nulls can add them up piece by piece."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurolingua.common.statistics import Doubles, standardise
from neurolingua.shine.data.targets import Kind
from neurolingua.shine.decoding.detection import f1_from_shares


class Measure(NamedTuple):
    """A score of an output against its target, both ``(n_rows, n_times)``.

    Attributes
    ----------
    key, label : str
        Its key in ``metrics.json``, and its name in the report.
    prepare : callable
        Transforms an output or a target.
    finish : callable
        Takes the means of the prepared arrays' product, of the output and of the target.
    """

    key: str
    label: str
    prepare: Callable[[NDArray[Any]], Doubles]
    finish: Callable[[ArrayLike, ArrayLike, ArrayLike], Doubles]

    def __call__(self, output: NDArray[Any], target: NDArray[Any]) -> float:
        x, y = self.prepare(output), self.prepare(target)
        return float(self.finish((x * y).mean(), x.mean(), y.mean()))


def _pearson_r(product: ArrayLike, *_: ArrayLike) -> Doubles:
    return np.asarray(product, float)


def _is_speech(series: NDArray[Any]) -> Doubles:
    return (series > 0.5).astype(float)


MEASURES: dict[Kind, Measure] = {
    "envelope": Measure("test/envelope_r", "Envelope r", standardise, _pearson_r),
    "mel": Measure("test/mel_r", "Mel r", standardise, _pearson_r),
    "speech": Measure("test/speech_f1", "Speech macro F1", _is_speech, f1_from_shares),
}
