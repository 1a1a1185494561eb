"""How often rest shows partial text, and how soon typing does, in simulated streams.

RUN is a causal demo, or a run on the simulated implant.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurolingua.brain2text import load
from neurolingua.common.storage.configs import read_config
from neurolingua.neurodata import Implant, Typing

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
run = parser.parse_args().run
decoder, prompts = load(run), Typing(n_sentences=110, seed=11).prompts()
if decoder.input_spec.preprocessing.activity == "spikes":
    sfreq, (typed, events) = Implant.sfreq, Implant().record(0, prompts[:25], take=11)
    rest = Implant().record(0, [], take=12, rest=900)[0]
else:
    typists = Typing(**read_config(run / "config.yaml")["data"]["simulation"])
    sfreq, (raw, events) = typists.sfreq, typists.record(0, prompts[:25], take=11)
    typed, rest = raw.get_data(), replace(typists, snr=0).record(0, prompts, take=12)[0].get_data()


def follow(signal: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the seconds at which partial text appears, and the number of final sentences."""
    stream, size = decoder.stream(sfreq, subject="01"), round(0.2 * sfreq)
    stream.waits = True
    updates = [stream.push(signal[:, at : at + size]) for at in range(0, signal.shape[1], size)]
    starts = np.diff([int(bool(update.partial)) for update in updates], prepend=0) > 0
    return 0.2 * (1 + np.flatnonzero(starts)), sum(len(update.sentences) for update in updates)


shown, keys = follow(typed)[0], np.array([e.onset for e in events if e.trial_type == "key"])
firsts = keys[np.diff(keys, prepend=-np.inf) > 2]
delay = np.median(np.r_[shown, np.inf][shown.searchsorted(firsts)] - firsts)
shown, n_final = follow(rest)
print(f"Partial text appears {delay:.2f} s after a sentence's first key, in the median")
print(f"{rest.shape[1] / sfreq / 60:.0f} min of rest: {len(shown)} partial texts, {n_final} final")
