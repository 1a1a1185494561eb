"""`TextDecoder` on a real handwriting BCI: tune on half of the sentences, score the rest, and swap.

Run it as ``python -m experiments.brain2text.handwriting``.
"""

import argparse
import resource
import time
from string import ascii_lowercase

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein

from experiments.benchmarks.timing import DATA
from neurolingua.brain2text import Alphabet, Search, TextDecoder

LABELS, FRAME_RATE = ["", *" ',.?", *ascii_lowercase], 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--language-model", default=Search.language_model, help="'' for none")
parser.add_argument("--halves", choices=("alternate", "sessions"), default="alternate")
args = parser.parse_args()

table = pd.read_csv(DATA / "handwriting" / "sentences.tsv", sep="\t")
with np.load(DATA / "handwriting" / "log_probs.npz") as arrays:
    table["frames"] = [arrays[name] for name in table["name"]]
halves = table.index % 2 if args.halves == "alternate" else 2 * table.index // len(table)
words = [Alphabet().normalise(text).split() for text in table["text"]]

for lm_text in (DATA / "text", None):
    results, seconds = {}, np.zeros(2)
    for half in (0, 1):
        train, test = table[halves != half], table[halves == half]
        decoder = TextDecoder(LABELS, lm_text, language_model=args.language_model or None)
        start = time.process_time()
        decoder.fit(train["frames"], train["text"])
        fitted = time.process_time()
        results |= dict(zip(test.index, decoder.decode(test["frames"]), strict=True))
        seconds += fitted - start, time.process_time() - fitted
    texts = pd.DataFrame(
        results[at].alternatives | {"default": results[at].text} for at in table.index
    )
    print(f"lm_text: {lm_text and lm_text.name}")
    for name, column in texts.items():
        edits = sum(map(Levenshtein.distance, column.str.split(), words))
        print(f"  {name}: WER {edits / sum(map(len, words)):.3f} ({edits} words)")
    speed = table["frames"].map(len).sum() / FRAME_RATE / seconds[1]
    print(f"  {seconds[0] / 2:.0f} CPU-s a fit; decoding at {speed:.0f}x real time, by CPU time")
    print(
        *(
            f"  wrong: {t}"
            for t, own in zip(texts["default"], words, strict=True)
            if t.split() != own
        ),
        sep="\n",
    )
print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
