"""Ranking words for trials, in blocks, so that any number of either fits in memory."""

from collections.abc import Iterable

import numpy as np
import torch

from neurolingua.benji.data.trials import Indices
from neurolingua.neurodata.recordings.signals import BLOCK_VALUES, Floats

_CACHED_SCORES = 2**19


def unit(rows: Floats) -> Floats:
    """Scale each row to length 1; a row of zeros stays."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.divide(rows, np.where(lengths > 0, lengths, 1))


def product(left: Floats, right: Floats) -> Floats:
    """Multiply in torch, since NumPy's threads would compete with torch's for the cores."""
    with torch.autocast("cpu", enabled=False):
        return (torch.from_numpy(left).float() @ torch.from_numpy(right).float()).numpy()


def standardised(rows: Floats) -> Floats:
    """Centre and scale each row, so that products of rows are Pearson correlations."""
    return unit(rows - rows.mean(axis=1, keepdims=True))


def best_words(
    trials: Floats, blocks: Iterable[Floats], top: int, device: str | torch.device = "cpu"
) -> tuple[Indices, Floats]:
    """Return each trial's ``top`` words, best first, and their probabilities among all words.

    ``trials`` is ``(n_trials, width)``. ``blocks`` gives the words in order, ``(n_words, width)``
    at a time. Their products with the trials are logits.
    """
    queries = torch.from_numpy(trials).to(device)
    logits = torch.full((len(trials), top), -torch.inf, device=device)
    words, normaliser, first = torch.zeros_like(logits, dtype=torch.int64), logits[:, 0].clone(), 0
    for block in blocks:
        candidates, step = torch.from_numpy(block).to(device).T, 1 + _CACHED_SCORES // len(block)
        for rows in (slice(at, at + step) for at in range(0, len(trials), step)):
            with torch.autocast(queries.device.type, enabled=False):
                scores = queries[rows] @ candidates
            peaks = scores.amax(dim=1)
            # Selecting costs more than all else, and later blocks change few trials' best words.
            (changed,) = (peaks > logits[rows, -1]).nonzero(as_tuple=True)
            best, columns = scores[changed].topk(min(top, len(block)))
            changed += rows.start
            logits[changed], kept = torch.hstack([logits[changed], best]).topk(top)
            words[changed] = torch.hstack([words[changed], first + columns]).gather(1, kept)
            totals = scores.sub_(peaks[:, None]).exp_().sum(dim=1)
            normaliser[rows] = torch.logaddexp(normaliser[rows], peaks + totals.log())
        first += len(block)
    return words.cpu().numpy(), (logits - normaliser[:, None]).exp().cpu().numpy()


def ranks_of(trials: Floats, words: Floats, asked: Indices) -> Indices:
    """Return the ranks, from 1, of the words that each trial is ``asked`` about.

    ``asked`` has a row per trial. Equal scores rank in the words' order, which is a fixed guess.
    """
    step, ranks = 1 + BLOCK_VALUES // len(words), []
    for first in range(0, len(trials), step):
        scores, columns = trials[first : first + step] @ words.T, asked[first : first + step]
        if asked.shape[1] == 1:  # counting is quicker than sorting
            own = np.take_along_axis(scores, columns, 1)
            is_earlier = np.arange(len(words)) < columns
            is_ahead = np.where(is_earlier, ~(scores < own), scores > own)  # NaN is a tie
            ranks.append(1 + is_ahead.sum(axis=1, keepdims=True))
        else:
            order = np.argsort(-scores, axis=1, kind="stable")
            ranks.append(1 + np.take_along_axis(order.argsort(axis=1), columns, 1))
    return np.vstack(ranks)
