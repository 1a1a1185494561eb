"""Print the EMG-UKA table of docs/benchmarks.md for finished runs. Usage: emg_uka.py RUN..."""

import sys
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text.evaluation.predictions import decoders_in, read_predictions
from neurolingua.common.metrics import error_rates

for run in sys.argv[1:]:
    table = read_predictions(Path(run, "predictions.csv"))
    references = table["reference"]
    print(f"{run}: {len(table)} utterances. Mean CER, mean WER, and all edits over all words:")
    for decoder in decoders_in(table):
        cer, wer = (error_rates(table[decoder], references, by).mean() for by in (str, str.split))
        edits = map(Levenshtein.distance, table[decoder].str.split(), references.str.split())
        pooled = sum(edits) / references.str.split().str.len().sum()
        print(f"  {decoder:12}{cer:7.3f}{wer:7.3f}{pooled:7.3f}")
