"""Scores: a function of each item, and a torchmetrics metric that averages it.

Each metric keeps float64 sums per group and divides once, so neither batching, half precision
nor the number of processes changes it. A group is whatever the score is averaged over,
such as a recording or a subject; with one group, the score is pooled.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from torch.nn import Module
from torchmetrics import Metric

from neurolingua.common.statistics import Doubles, subject_weights

Groups = Tensor | Sequence[int] | int
Tokenizer = Callable[[str], Sequence[str]]


def rank_accuracy(ranks: ArrayLike, n_candidates: ArrayLike) -> Doubles:
    """Return the share of the other candidates that rank below the right one; ranks are from 1."""
    return 1 - np.subtract(ranks, 1) / np.subtract(n_candidates, 1)


def top_k(ranks: ArrayLike, k: int, n_tied: ArrayLike = 1) -> Doubles:
    """Return the chance that the right candidate, the first of ``n_tied``, is among the best."""
    return np.divide(k + 1 - np.asarray(ranks, float), n_tied).clip(0, 1)


def error_rates(guesses: Iterable[str], references: Iterable[str], tokenize: Tokenizer) -> Doubles:
    """Return each sentence's edits over its reference's length, which is taken as at least 1."""
    wanted = list(map(tokenize, references))
    edits = process.cpdist(list(map(tokenize, guesses)), wanted, scorer=Levenshtein.distance)
    return edits / np.maximum(list(map(len, wanted)), 1)


class _GroupedSums(Metric):
    """Sums of shape ``(n_groups, *shape)``, whose ``[..., 0]`` counts what was added."""

    full_state_update = False
    is_differentiable = False
    sums: Tensor

    def __init__(self, n_groups: int, shape: tuple[int, ...], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        zeros = torch.zeros(n_groups, *shape, dtype=torch.float64)
        self.add_state("sums", zeros, dist_reduce_fx="sum")

    def _apply(self, fn: Callable[..., Tensor], exclude_state: Sequence[str] = "") -> Module:
        # Follow a parent module to another device, but not into half precision.
        device = fn(torch.zeros(1, device=self.device)).device
        return super()._apply(lambda tensor: tensor.to(device), exclude_state)

    def _add(self, sums: Tensor, groups: Groups) -> None:
        index = torch.as_tensor(groups, dtype=torch.int64, device=self.sums.device)
        self.sums.index_add_(0, index.expand(len(sums)), sums.to(self.sums))

    def _filled(self) -> Tensor:
        return self.sums[self.sums.flatten(1)[:, 0] > 0]


class PearsonR(_GroupedSums):
    """Pearson r over time, one value per target. A constant series scores 0.

    Parameters
    ----------
    subjects : sequence of str
        The subject of each recording; ``update`` refers to recordings by index.
    n_targets : int
        Number of rows that are correlated apart.
    average : {"pooled", "recording", "subject"}
        Correlate all samples at once; or each recording, and average over recordings; or
        each recording, and average within each subject and then over subjects.

    Examples
    --------
    >>> target = torch.tensor([[[1.0, 2.0, 4.0]]])
    >>> round(PearsonR()(1 - target, target).item(), 3)
    -1.0
    """

    higher_is_better = True

    def __init__(
        self,
        subjects: Sequence[str] = ("",),
        n_targets: int = 1,
        average: Literal["pooled", "recording", "subject"] = "subject",
        **kwargs: Any,
    ) -> None:
        if average not in ("pooled", "recording", "subject"):
            raise ValueError(f"average must be pooled, recording or subject; got {average!r}.")
        super().__init__(len(subjects), (n_targets, 6), **kwargs)
        self.subjects, self.average = np.array(subjects), average

    def update(self, preds: Tensor, target: Tensor, recording: Groups = 0) -> None:
        """Add ``(batch, n_targets, n_times)`` samples of the given recording or recordings."""
        if preds.shape != target.shape or preds.shape[1:-1] != self.sums.shape[1:2]:
            raise ValueError(
                f"preds and target must both be (batch, {self.sums.shape[1]}, n_times), "
                f"got {tuple(preds.shape)} and {tuple(target.shape)}."
            )
        rows = self.sums.new_empty(*preds.shape[:2], 2, preds.shape[2])
        rows[:, :, 0], rows[:, :, 1] = preds.detach(), target.detach()
        totals, products = rows.sum(-1), (rows @ rows.mT).flatten(2)[..., [0, 3, 1]]
        counts = torch.full_like(totals[..., :1], preds.shape[2])
        self._add(torch.cat([counts, totals, products], -1), recording)

    def compute(self) -> Tensor:
        """Return r, ``(n_targets,)``; torchmetrics makes a single value a scalar."""
        if self.average == "pooled":
            return _correlation(self.sums.sum(0))
        r = _correlation(self._filled())
        if self.average == "recording":
            return r.mean(0)
        subjects = self.subjects[(self.sums[:, 0, 0] > 0).cpu().numpy()]
        return torch.from_numpy(subject_weights(subjects)).to(r) @ r


def _correlation(sums: Tensor) -> Tensor:
    n, x, y, xx, yy, xy = sums.unbind(-1)
    spread_x, spread_y = xx - x * x / n, yy - y * y / n
    rounding = 1e-13  # relative, so that the unit does not matter
    is_constant = (spread_x <= rounding * xx) | (spread_y <= rounding * yy)
    r = (xy - x * y / n) / (spread_x.sqrt() * spread_y.sqrt())
    return r.clamp(-1, 1).masked_fill(is_constant, 0)


class _MeanRatio(_GroupedSums):
    """The mean over groups of a total divided by a count."""

    def __init__(self, n_groups: int = 1, **kwargs: Any) -> None:
        super().__init__(n_groups, (3,), **kwargs)

    def _add_ratios(self, totals: Tensor, counts: Tensor, groups: Groups) -> None:
        self._add(torch.stack([torch.ones_like(totals), totals, counts.to(totals)], -1), groups)

    def compute(self) -> Tensor:
        """Return the score, a scalar."""
        _, totals, counts = self._filled().unbind(-1)
        return (totals / counts.clamp(min=1)).mean()


class TopK(_MeanRatio):
    """The share of trials whose right candidate is among the ``k`` best.

    Ties earn their expected share, so equal scores give chance.

    Examples
    --------
    >>> scores = torch.tensor([[0.9, 0.1], [0.8, 0.2]])
    >>> TopK(k=1)(scores, torch.tensor([0, 1])).item()
    0.5
    """

    higher_is_better = True

    def __init__(self, k: int = 1, n_groups: int = 1, **kwargs: Any) -> None:
        super().__init__(n_groups, **kwargs)
        self.k = k

    def update(self, scores: Tensor, target: Tensor, group: Groups = 0) -> None:
        """Add ``(n_trials, n_candidates)`` scores, and each trial's right candidate."""
        if scores.ndim != 2 or target.shape != scores.shape[:1]:
            raise ValueError(
                "scores must be (n_trials, n_candidates) and target (n_trials,), "
                f"got {tuple(scores.shape)} and {tuple(target.shape)}."
            )
        right = scores.gather(1, target[:, None])
        n_ahead = (~(scores <= right)).sum(1).cpu()  # a NaN counts against the trial
        n_tied = (scores == right).sum(1).cpu().numpy()
        hits = torch.from_numpy(top_k(1 + n_ahead.numpy(), self.k, n_tied.clip(1)) * (n_tied > 0))
        self._add_ratios(hits, torch.ones_like(hits), group)


class _ErrorRate(_MeanRatio):
    higher_is_better = False

    def __init__(
        self, average: Literal["pooled", "sentence"] = "pooled", n_groups: int = 1, **kwargs: Any
    ) -> None:
        if average not in ("pooled", "sentence"):
            raise ValueError(f"average must be pooled or sentence; got {average!r}.")
        super().__init__(n_groups, **kwargs)
        self.average = average

    def update(
        self, preds: str | Sequence[str], target: str | Sequence[str], group: Groups = 0
    ) -> None:
        """Add predicted sentences and their references, as they are: nothing is normalised."""
        guesses, references = ([x] if isinstance(x, str) else x for x in (preds, target))
        if len(guesses) != len(references):
            raise ValueError(f"Got {len(guesses)} predictions for {len(references)} references.")
        rates = error_rates(guesses, references, self.tokenize)
        lengths = np.array([len(self.tokenize(text)) for text in references], float)
        counts = lengths if self.average == "pooled" else np.ones_like(lengths)
        self._add_ratios(torch.from_numpy(rates * counts.clip(1)), torch.from_numpy(counts), group)

    @staticmethod
    def tokenize(text: str) -> Sequence[str]:
        return text


class CharErrorRate(_ErrorRate):
    """Character edits over reference length, spaces included. It can exceed 1.

    Parameters
    ----------
    average : {"pooled", "sentence"}
        Within a group, divide all edits by all length, or average the sentences' rates.
        A length of 0 is taken as 1.
    n_groups : int
        Number of groups, such as subjects, whose rates are averaged.

    Examples
    --------
    >>> CharErrorRate()("wort", "word").item()
    0.25
    """


class WordErrorRate(_ErrorRate):
    """As `CharErrorRate`, over words between white space.

    Examples
    --------
    >>> WordErrorRate()("hello wort", "hello word").item()
    0.5
    """

    @staticmethod
    def tokenize(text: str) -> Sequence[str]:
        return text.split()
