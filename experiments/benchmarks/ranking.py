"""Ranking 1,000 trials against many words: projecting them, the softmax and the best ten."""

import numpy as np
import torch
import torch.nn.functional as F

from experiments.benchmarks.timing import race
from neurolingua.benji import Benji, Decoder
from neurolingua.benji.data.trials import Key
from neurolingua.benji.decoding.experts import NETWORK, OWN, POOLED
from neurolingua.benji.decoding.linear import N_CODES, LinearMaps
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.decoding.ranking import unit

N_TRIALS, N_DIMS, TOP = 1000, 300, 10


def compare(n_words: int) -> None:
    """Use all three experts, the slowest case."""
    rng, key = np.random.default_rng(0), Key("meg", "01")
    vectors = rng.standard_normal((n_words, N_DIMS), np.float32)
    path = LinearMaps(None, rng.standard_normal((N_DIMS, N_CODES), np.float32), None, None)
    network, centre = Benji({}, N_DIMS).eval(), np.zeros(N_DIMS, np.float32)
    model = Model(network, None, None, centre, dict.fromkeys([key, key.generic]), {}, None)
    model.paths = {key: path, key.generic: path}
    model.decoding_weights = {key: dict.fromkeys((NETWORK, OWN, POOLED), 1.0)}
    width = network.settings["width"] + 2 * N_CODES
    embedded = 5 * unit(rng.standard_normal((N_TRIALS, width), np.float32))

    def ours() -> np.ndarray:
        return Decoder(model).rank(key, embedded, vectors, TOP)[1]

    @torch.inference_mode()
    def plain() -> np.ndarray:
        centred = F.normalize(F.normalize(torch.from_numpy(vectors)) - torch.from_numpy(centre))
        codes = [F.normalize(centred @ torch.from_numpy(p.coding)) for p in model.paths.values()]
        words = torch.hstack([network.project(centred), *codes])
        batches = torch.from_numpy(embedded).split(100)
        return np.vstack([(batch @ words.T).softmax(dim=1).topk(TOP).values for batch in batches])

    def bare() -> None:  # in blocks, which spares it writing all scores
        queries, scores = torch.randn(N_TRIALS, N_DIMS), torch.empty(0)
        for block in torch.from_numpy(vectors).split(2048):
            torch.mm(queries, block.T, out=scores.resize_(N_TRIALS, len(block)))

    np.testing.assert_allclose(ours(), plain(), rtol=1e-3)
    work = f"Ranking {N_TRIALS:,} trials against {n_words:,} words"
    race(work, "Plain PyTorch", plain, ours, rounds=0)
    race(work, "A bare product with the vectors", bare, ours, rounds=0)


def run() -> None:
    """Race on a large vocabulary, and on all of GloVe's."""
    compare(40_000)
    compare(400_000)
