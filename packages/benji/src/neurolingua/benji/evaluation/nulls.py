"""BENJI's null: the real rankings, with the words exchanged in ways that the design allows.

Words are exchanged within small groups of blocks. Where a nuisance foretells them, an exchange is
made only as often as it fits that nuisance, so the null keeps what the nuisance alone would score.
This is known as a conditional permutation test.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import optimize, special

from neurolingua.benji.data.trials import Trial
from neurolingua.benji.evaluation.nuisances import (
    Nuisance,
    TrialId,
    guess_words,
    identify,
    tabulate_trials,
    with_blocks,
)
from neurolingua.common.statistics import N_DRAWS, Doubles
from neurolingua.neurodata.recordings.signals import Floats

MAX_SLOTS = 64

_MIN_BLOCKS = 4  # of a recording that exchanges words within itself
_MIN_Z = 2.0  # by which a nuisance must foretell the test words, to be allowed for
_CAUTION = 1.5  # a decoder may use a nuisance better than its guesses here do
_MAX_PAIRS, _PENALTY, _N_SWEEPS = 40_000, 1e-4, 64


class Stratum(NamedTuple):
    """Slots that may exchange their words. A slot is a block, or the like ones of several runs.

    Attributes
    ----------
    words : list of str
        Each slot's own.
    fits : array, shape (n_guesses, n_slots, n_slots)
        How well each nuisance's guess for a slot fits each slot's word.
    nuisances : list of Nuisance
        Whose guesses those are.
    """

    words: list[str]
    fits: Floats
    nuisances: list[Nuisance]


@dataclass(frozen=True)
class Strata:
    """The strata of some test trials, and each trial's stratum and slot."""

    strata: list[Stratum]
    places: dict[TrialId, tuple[int, int]]

    @classmethod
    def of(
        cls,
        tested: Sequence[Trial],
        design: Sequence[Trial],
        learnt: Sequence[Trial],
        known: Collection[tuple[str, str]],
        look_up: Callable[[list[str]], Floats],
        earlier: pd.DataFrame | None = None,
    ) -> Self:
        """Arrange ``tested``. ``known`` has the layout and the word of all that the model knows.

        ``earlier`` describes the training trials, if ``design`` does not have them.
        """
        trials = tabulate_trials(design, {*map(identify, learnt)}, {*map(identify, tested)})
        trials = with_blocks(pd.concat([earlier, trials]))
        blocks = trials.drop_duplicates("block").reset_index(drop=True)
        words, names = pd.factorize(blocks["word"])
        vectors = (vectors := look_up(names.tolist())) - vectors[words].mean(axis=0)
        guesses = list(guess_words(blocks, words, vectors))
        nuisances = [guess.nuisance for guess in guesses]
        blocks = blocks[blocks["is_tested"]].reset_index(drop=True)
        is_known = [pair in known for pair in zip(blocks["layout"], blocks["word"], strict=True)]
        strata, places = list[Stratum](), dict[int, tuple[int, int]]()
        for slots in _find_slots(blocks.assign(is_known=is_known)):
            for place, slot in enumerate(slots):
                places |= dict.fromkeys(blocks["block"].to_numpy()[slot], (len(strata), place))
            first = np.array([slot[0] for slot in slots])
            fits = np.stack([guess.fits(first) for guess in guesses], dtype=np.float32)
            strata.append(Stratum(blocks["word"][first].tolist(), fits, nuisances))
        trials = trials[trials["is_tested"]]
        rows = zip(trials.index.tolist(), trials["block"], strict=True)
        return cls(strata, {identify(design[at]): places[block] for at, block in rows})


class Exchanges(NamedTuple):
    """Draws of the null.

    Attributes
    ----------
    slots : list of array, shape (N_DRAWS, n_slots)
        For each stratum, the slot whose word each slot gets.
    freedom : float
        How many words change, as a share of those that free shuffling would change.
    unchanged : float
        The share of draws in which none does.
    nuisance : Nuisance or None
        What foretells the words best, if anything does.
    """

    slots: list[NDArray[np.int8]]
    freedom: float
    unchanged: float
    nuisance: Nuisance | None


def exchange(strata: Sequence[Stratum]) -> Exchanges:
    """Fit the nuisances' strengths to all ``strata``, and draw exchanges that agree with them."""
    rng = np.random.default_rng(0)
    strengths, scores = _fit_strengths(strata, rng)
    slots, n_changed, n_free = [], np.zeros(N_DRAWS), 0.0
    for stratum in strata:
        slots.append(_draw(_CAUTION * np.tensordot(strengths, stratum.fits, 1), rng))
        words = np.unique(stratum.words, return_inverse=True)[1]
        n_changed += (words[slots[-1]] != words).sum(axis=1)
        n_free += (words[:, None] != words).sum() / len(words)
    nuisance = strata[0].nuisances[scores.argmax()] if strengths.any() else None
    return Exchanges(slots, n_changed.mean() / (n_free or 1), np.mean(n_changed == 0), nuisance)


def _find_slots(blocks: pd.DataFrame) -> Iterator[list[list[int]]]:
    """Yield the slots of each stratum, as lists of rows of ``blocks``.

    Runs with the same order of words share their slots. A nuisance that suits that order by
    chance does so in all of them, so they are not independent evidence.
    """
    for (_, is_known), alike in blocks.groupby(["layout", "is_known"]):
        is_long = alike.groupby("recording")["word"].transform("size") >= _MIN_BLOCKS
        orders: list[dict[Any, list[int]]] = []
        holders: dict[Any, set[int]] = defaultdict(set)  # of each pair of successive words
        for _, run in alike.groupby(["key", alike["recording"].where(is_long, -1)]):
            names = list(zip(run["word"], run.groupby("word").cumcount(), strict=True))
            # Two or three words often come in the same order by chance. If they are known
            # words, the training trials show whether they always do.
            is_distinctive = not is_known or run["word"].nunique() >= _MIN_BLOCKS
            pairs = list(itertools.pairwise(names)) * is_distinctive
            votes = Counter(order for pair in pairs for order in holders[pair])
            order = next((at for at, n in votes.most_common(1) if 2 * n > len(pairs)), len(orders))
            if order == len(orders):
                orders.append(defaultdict(list))
                for pair in pairs:
                    holders[pair].add(order)
            for name, row in zip(names, run.index, strict=True):
                orders[order][name].append(row)
        for slots in ([*order.values()] for order in orders):
            edges = np.linspace(0, len(slots), 2 + (len(slots) - 1) // MAX_SLOTS).astype(int)
            yield from (slots[first:last] for first, last in itertools.pairwise(edges))


def _fit_strengths(strata: Sequence[Stratum], rng: np.random.Generator) -> tuple[Doubles, Doubles]:
    """Return each guess's weight in the log-odds of an exchange, and its z-score alone.

    The weights are a logistic regression that tells the real words from two of them exchanged.
    """
    leads, variances, margins = 0, 0, []
    for _, fits, _ in strata:
        centred = fits - fits.mean(axis=1, keepdims=True, dtype=float)
        centred -= centred.mean(axis=2, keepdims=True)
        leads += np.einsum("kii->k", centred)
        variances += np.square(centred).sum(axis=(1, 2)) / max(1, fits.shape[1] - 1)
        a, b = rng.permutation(np.transpose(np.triu_indices(fits.shape[1], 1))).T
        a, b = (pair[: 1 + _MAX_PAIRS // len(strata)] for pair in (a, b))
        margins.append(centred[:, a, a] + centred[:, b, b] - centred[:, a, b] - centred[:, b, a])
    scores = leads / np.sqrt(variances + 1e-9)
    strengths, (telling,) = np.zeros(len(scores)), np.nonzero(scores > _MIN_Z)
    if len(telling):
        x = np.hstack(margins).T[:, telling]
        x /= (scales := np.sqrt(np.square(x).mean(axis=0)))

        def loss(weights: Doubles) -> tuple[float, Doubles]:
            value = np.logaddexp(0, -x @ weights).mean() + _PENALTY * weights @ weights / 2
            return value, _PENALTY * weights - special.expit(-x @ weights) @ x / len(x)

        bounds = [(0, None)] * len(telling)
        best = optimize.minimize(loss, np.zeros(len(telling)), jac=True, bounds=bounds)
        strengths[telling] = best.x / scales
    return strengths, scores


def _draw(log_odds: Doubles, rng: np.random.Generator) -> NDArray[np.int8]:
    """Draw permutations with a probability that follows the sum of their ``log_odds``."""
    n = len(log_odds)
    if not log_odds.any():
        return rng.permuted(np.tile(np.arange(n, dtype=np.int8), (N_DRAWS, 1)), axis=1)
    pairings = [rng.permutation(n)[: n - n % 2].reshape(2, -1) for _ in range(_N_SWEEPS)]
    # Walking back to a common start makes the real order one draw like the others, however
    # slowly the walk mixes.
    words = np.arange(n, dtype=np.int8)[None]
    for sweeps, n_copies in ((pairings[::-1], 1), (pairings, N_DRAWS)):
        words = words.repeat(n_copies, axis=0)
        for a, b in sweeps:
            at_a, at_b = words[:, a], words[:, b]
            gain = log_odds[a, at_b] + log_odds[b, at_a] - log_odds[a, at_a] - log_odds[b, at_b]
            is_swapped = rng.random(gain.shape) < special.expit(gain)
            words[:, a] = np.where(is_swapped, at_b, at_a)
            words[:, b] = np.where(is_swapped, at_a, at_b)
    return words
