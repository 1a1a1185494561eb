"""Print how often a run on simulated typists abstains on noise that it was not calibrated on."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from neurolingua.brain2text import load
from neurolingua.neurodata.simulators import Typing
from neurolingua.neurodata.sources import find_recordings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("--sentences", type=int, default=100, help="of each kind of noise")
args = parser.parse_args()

decoder, rng = load(args.run), np.random.default_rng(0)
abstained = {"background activity": [], "white noise": []}
with tempfile.TemporaryDirectory() as folder:
    # The same head and the same background as the first typist, but no response to the keys.
    typist = Typing(1, args.sentences, sfreq=decoder.input_spec.preprocessing.sfreq, snr=0)
    typist.write(Path(folder, "silent"))
    for listing in find_recordings(Path(folder, "silent")):
        recording = listing.read()
        segments = recording.events.query("kind == 'sentence'")[["onset", "duration"]].to_numpy()
        background = recording.signal.read()
        noises = background, rng.standard_normal(background.shape)
        for found, noise in zip(abstained.values(), noises, strict=True):
            results = decoder(noise, recording.sfreq, recording.channels, listing.subject, segments)
            found += [result.abstained for result in results]
for kind, found in abstained.items():
    print(f"{kind}: abstained on {sum(found)} of {len(found)}")
