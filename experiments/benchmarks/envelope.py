"""The gammatone envelope against the `gammatone` package, on real speech."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from gammatone import filters
from numpy.typing import NDArray
from scipy.signal import resample_poly

from experiments.benchmarks.timing import race
from neurolingua.neurodata.audio import read_audio
from neurolingua.neurodata.speech import envelope

SFREQ = 64


def plain_envelope(audio: NDArray, rate: int, sfreq: int) -> NDArray:
    """Follow the recipe to the letter: filter at the audio's rate, compress, sum, resample."""
    bank = filters.make_erb_filters(rate, filters.erb_space(50, 5000, 28))
    return resample_poly((np.abs(filters.erb_filterbank(audio, bank)) ** 0.6).sum(0), sfreq, rate)


def run() -> None:
    """Race on a long sound at two rates and on a short one, and give the correlations."""
    data = Path(os.environ.get("NEUROLINGUA_TEST_DATA", "../shared/data"))
    clips, rates = zip(*map(read_audio, sorted(data.glob("speech/wavs/*.wav"))), strict=True)
    for seconds, rate, rounds in ((222, 22050, 3), (222, 48000, 3), (2, 22050, 21)):
        speech = resample_poly(np.concatenate(clips), rate, int(rates[0]))
        audio = np.resize(speech, seconds * rate)
        peer, ours = (partial(recipe, audio, rate, SFREQ) for recipe in (plain_envelope, envelope))
        r = np.corrcoef(peer(), ours())[0, 1]
        race(f"Envelope, {seconds} s at {rate / 1000:g} kHz (r = {r:.6f})", peer, ours, rounds)
