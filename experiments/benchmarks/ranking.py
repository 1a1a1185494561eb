"""Ranking 1,000 trials against 400,000 words, against the bare product with their vectors."""

import resource
import sys

import numpy as np
import torch

from experiments.benchmarks.timing import race
from neurolingua.benji import Benji, Decoder
from neurolingua.benji.linear import N_CODES, LinearPath
from neurolingua.benji.model import NETWORK, OWN, POOLED, Model
from neurolingua.benji.trials import Key

N_TRIALS, N_WORDS, N_DIMS, BLOCK = 1000, 400_000, 300, 4096


def run() -> None:
    """Use all three experts, the slowest case. Ours includes projecting, softmax and the top 10."""
    rng, key = np.random.default_rng(0), Key("meg", "01")
    vectors = rng.standard_normal((N_WORDS, N_DIMS), np.float32)
    path = LinearPath(None, rng.standard_normal((N_DIMS, N_CODES), np.float32), None, None)
    network, centre = Benji({}, N_DIMS).eval(), np.zeros(N_DIMS, np.float32)
    model = Model(network, None, None, centre, {}, {}, set(), simulated=True)
    model.paths = {key: path, key.generic: path}
    model.fusion = {key: dict.fromkeys((NETWORK, OWN, POOLED), 3.0)}
    embedded = rng.standard_normal((N_TRIALS, network.settings["width"] + 2 * N_CODES), np.float32)
    queries, scores = torch.randn(N_TRIALS, N_DIMS), torch.empty(N_TRIALS, BLOCK)

    def bare() -> None:  # in blocks, which spares it writing 1.6 GB
        for block in torch.from_numpy(vectors).split(BLOCK):
            torch.mm(queries, block.T, out=scores.resize_(N_TRIALS, len(block)))

    work = f"Ranking {N_TRIALS:,} trials against {N_WORDS:,} words"
    race(work, bare, lambda: Decoder(model).rank(key, embedded, vectors, 10), rounds=3)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(f"| … peak memory of the process, if this ran alone | | {peak:.2f} GB | |")
