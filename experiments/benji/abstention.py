"""How often BENJI answers on a run's test trials, and on spoilt copies of their recordings.

Run ``python -m experiments.benji.abstention RUN SOURCE [--reader NAME]``. ``before`` is the
share of trials whose best word is probable enough, and ``kept`` the share that is not abstained on.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from neurolingua.benji import load
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.sources import find_recordings


def copies(signal: Floats) -> Iterator[tuple[str, Floats, float]]:
    """Yield the name, samples and factor on the rate of each copy of ``(n_chans, n_times)``."""
    rng, n_times = np.random.default_rng(1), signal.shape[1]
    mean, std = signal.mean(axis=1, keepdims=True), signal.std(axis=1, keepdims=True)
    white = rng.standard_normal(signal.shape, np.float32)
    pink = np.fft.irfft(np.fft.rfft(white) / np.sqrt(1 + np.arange(n_times // 2 + 1)), n_times)
    yield "real", signal, 1
    yield "real, a channel flat", signal * (np.arange(len(signal)) != 1)[:, None], 1
    yield "white noise", mean + std * white, 1
    yield "pink noise", mean + std * pink / pink.std(), 1
    yield "saturated noise", mean + 10 * std * np.sign(pink), 1
    yield "shuffled channels", rng.permutation(signal), 1
    for factor in (0.5, 0.8, 2):
        yield f"rate times {factor}", signal, factor


def main() -> None:
    """Print a row per modality and kind of copy."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("--reader", default="auto")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    decoder, rows = load(args.run), []
    tested = pd.read_csv(args.run / "predictions.csv", dtype={"subject": str})
    listings = {listing.name: listing for listing in find_recordings(args.source, args.reader)}
    for (name, subject, modality), own in tested.groupby(["recording", "subject", "modality"]):
        if own["is_new_word"].all() and not tested["is_new_word"].all():
            continue  # the held-out words of a run in training
        recording = listings[str(name)].read()
        events = recording.events.query("kind == 'word'").iloc[own["trial"]]
        words = sorted({*own["word"]})
        for kind, signal, factor in copies(recording.signal.read()):
            options = {"sfreq": factor * recording.sfreq, "channels": recording.channels}
            if recording.epoch_length and factor != 1:
                continue
            if recording.epoch_length:
                signal = signal.T[own["trial"], :, None]
            else:
                options["events"] = events
            for who in (subject,) if modality == "fmri" else (subject, None):
                best = decoder(signal, words, who, modality=modality, top=1, **options)
                is_right = best["word"] == events["text"].to_numpy()[best["trial"]]
                kept, before = ~best["abstained"], best["probability"] >= 0.5
                layer = "own" if who else "generic"
                table = {"modality": modality, "layer": layer, "input": kind, "top1": is_right}
                table |= {"plausible": best["confidence"] > 0, "before": before, "kept": kept}
                rows.append(pd.DataFrame(table))
    groups = pd.concat(rows).groupby(["modality", "layer", "input"], sort=False)
    print(groups.mean().assign(n=groups.size()).round(3).to_string())


if __name__ == "__main__":
    main()
