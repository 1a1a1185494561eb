"""Stream new recordings of a causal run's simulated typists: their test sentences, and rest."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text import load
from neurolingua.brain2text.evaluation.predictions import read_predictions
from neurolingua.common.storage.configs import read_config
from neurolingua.neurodata.simulators import Typing

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("--sentences", type=int, default=40, help="per typist")
parser.add_argument("--sfreq", type=float, help="of the simulation, unless the run is a demo")
parser.add_argument("--snr", type=float, help="likewise")
args = parser.parse_args()

decoder = load(args.run)
changes = {name: value for name in ("sfreq", "snr") if (value := getattr(args, name))}
typists = Typing(**read_config(args.run / "config.yaml")["data"]["simulation"] | changes)
prompts = [*read_predictions(args.run / "predictions.csv")["reference"].unique()][: args.sentences]


def cer(texts: list[str]) -> float:
    """Return the mean CER of a text for each prompt."""
    return np.mean(
        [Levenshtein.distance(a, b) / len(b) for a, b in zip(texts, prompts, strict=True)]
    )


given, streamed, lags, counts, n_false, minutes = [], [], [], [], 0, 0.0
for number, subject in enumerate(decoder.input_spec.subjects):
    raw, events = typists.record(number, prompts)
    spans = np.array([event[:2] for event in events if event.trial_type == "sentence"])
    keys = np.array([event.onset for event in events if event.trial_type == "key"])
    given.append(cer([result.text for result in decoder(raw, subject=subject, segments=spans)]))
    # Whatever is found counts for the nearest sentence, so stray words are errors.
    borders, found = (spans[1:, 0] + spans[:-1].sum(axis=1)) / 2, [[] for _ in prompts]
    for result in decoder(raw, subject=subject):
        found[borders.searchsorted(result.onset + result.duration / 2)].append(result)
    streamed.append(cer([" ".join(map(str, results)) for results in found]))
    counts += map(len, found)
    for results, end in zip(found, spans.sum(axis=1), strict=True):
        lags += [r.onset + r.duration - keys[keys < end][-1] for r in results[-1:]]

    rest, _ = replace(typists, snr=0).record(number, prompts, take=1)
    n_false += len(str(decoder(rest, subject=subject)).split())
    minutes += rest.duration / 60

print(f"CER with the sentences' times: {np.mean(given):.3f}; as a stream: {np.mean(streamed):.3f}")
print(f"Found as one sentence: {counts.count(1)} of {len(counts)}; missed: {counts.count(0)}")
print(f"The last character's frame ends {np.median(lags):.2f} s after its key, in the median")
print(f"Rest: {n_false} false words in {minutes:.1f} min, {n_false / minutes:.2f} a minute")
