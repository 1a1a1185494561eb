r"""The WER of a first day's decoder on each day of the simulated implant, without adaptation.

    neurodata simulate implant --days 10 --out implant
    brain2text fit --config spikes --config causal --config experiments/brain2text/implant.yaml \
        --data.source implant/day01.csv --out RUN
    python -m experiments.brain2text.implant RUN

Each day's file is streamed whole, so missed and stray sentences count. The sentences are new, and
the same on every day.
"""

import sys

from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text import load
from neurolingua.neurodata import Implant, Typing

if __name__ == "__main__":
    decoder, implant, prompts = (
        load(sys.argv[1]),
        Implant(),
        Typing(n_sentences=50, seed=1).prompts(),
    )
    words = " ".join(prompts).split()
    for day in range(10):
        counts, _ = implant.record(day, prompts, take=100)
        found = str(decoder(counts, implant.sfreq, subject="01")).split()
        print(f"Simulated day {day + 1}: WER {Levenshtein.distance(words, found) / len(words):.3f}")
