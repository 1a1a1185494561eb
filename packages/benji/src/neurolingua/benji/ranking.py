"""Ranking words for trials, in blocks, so that any number of either fits in memory."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from neurolingua.neurodata.signals import BLOCK_VALUES, Floats

Indices = NDArray[np.int64]


def unit(rows: Floats) -> Floats:
    """Scale each row to length 1; a row of zeros stays."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.divide(rows, np.where(lengths > 0, lengths, 1))


def shapes(rows: Floats) -> Floats:
    """Centre and scale each row, so that products of rows are Pearson correlations."""
    return unit(rows - rows.mean(axis=1, keepdims=True))


def best_words(trials: Floats, blocks: Iterable[Floats], top: int) -> tuple[Indices, Floats]:
    """Return each trial's ``top`` words, best first, and their probabilities among all words.

    Parameters
    ----------
    trials : array, shape (n_trials, width)
    blocks : iterable of array, shape (n_words, width)
        The words, in order. Their products with the trials are logits.
    top : int
    """
    queries = torch.from_numpy(trials)
    logits, words = torch.empty(len(trials), 0), torch.empty(len(trials), 0, dtype=torch.int64)
    normaliser, first = torch.full((len(trials), 1), -torch.inf), 0
    for block in blocks:
        scores = queries @ torch.from_numpy(block).T
        best, columns = scores.topk(min(top, len(block)))
        peak = best[:, :1]
        total = scores.sub_(peak).exp_().sum(dim=1, keepdim=True)
        normaliser = torch.logaddexp(normaliser, peak + total.log())
        logits, words = torch.hstack([logits, best]), torch.hstack([words, first + columns])
        logits, kept = logits.topk(min(top, logits.shape[1]))
        words, first = words.gather(1, kept), first + len(block)
    return words.numpy(), (logits - normaliser).exp().numpy()


def ranks_of(trials: Floats, words: Floats, asked: Indices) -> Indices:
    """Return the ranks, from 1, of the words that each trial is ``asked`` about.

    ``asked`` has a row per trial. Equal scores rank in the words' order, which is a fixed guess.
    """
    step, ranks = 1 + BLOCK_VALUES // len(words), []
    for first in range(0, len(trials), step):
        order = np.argsort(-(trials[first : first + step] @ words.T), axis=1, kind="stable")
        ranks.append(1 + np.take_along_axis(order.argsort(axis=1), asked[first : first + step], 1))
    return np.vstack(ranks)


def rank_accuracy(ranks: NDArray[np.generic], n_candidates: NDArray[np.generic] | int) -> Floats:
    """Return the share of the other candidates that rank below the right one."""
    return 1 - np.subtract(ranks, 1) / np.subtract(n_candidates, 1)


def accuracy_among(trials: Floats, words: Floats, right: Indices) -> Floats:
    """Return each trial's rank accuracy; ``right`` holds its word's row."""
    return rank_accuracy(ranks_of(trials, words, right[:, None])[:, 0], len(words))
