"""Cutting batches from a warm cache, against the SHINE step that consumes them."""

from tempfile import TemporaryDirectory

import numpy as np

from experiments.benchmarks.step import make_step
from experiments.benchmarks.timing import race
from neurolingua.neurodata import ArraySignal, open_recording
from neurolingua.shine import ShineDataModule


def compare(n_chans: int, cache: str) -> None:
    """Race a step against a batch, on two hours of noise."""
    rng, n_times = np.random.default_rng(0), 64 * 360
    recordings = [
        open_recording(
            rng.standard_normal((n_chans, n_times), dtype=np.float32),
            64,
            subject="noise",
            stimulus=ArraySignal(rng.standard_normal((11, n_times))),
        )
        for _ in range(20)
    ]
    data = ShineDataModule.from_recordings(recordings, cache=cache)
    data.setup()
    batches = iter(data.train_dataloader())
    step = make_step((data.batch_size, n_chans, data.window), tuned=True)
    race(f"Cutting a batch, {n_chans} channels", "Its step", step, batches.__next__, 21)


def run() -> None:
    """Race for EEG and for MEG."""
    with TemporaryDirectory() as cache:
        for n_chans in (64, 306):
            compare(n_chans, cache)
