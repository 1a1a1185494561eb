"""Choosing each text encoder's layer and each source's weight, from the training responses.

The choice maximises the marginal likelihood of a Gaussian process: how well the similarities of
the words' vectors explain those of their responses. No test trial takes part.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.signals import Floats

MAX_TRIALS = 1000  # of a subject

_MAX_WORDS = 300
_SHRINKAGE = 3.0  # times the mean power, above which the responses' components count alike


class Block(NamedTuple):
    """The columns of a lexicon that hold one source's vectors, at ``layer`` if it has several."""

    start: int
    stop: int
    layer: int | None = None
    weight: float = 1.0


class Mixture(NamedTuple):
    """A block for each source, and the mean direction of the training words' vectors in it."""

    blocks: list[Block]
    centres: list[Floats]

    @classmethod
    def fit(
        cls, lexicon: Lexicon, words: Sequence[str], responses: Iterable[tuple[Floats, list[str]]]
    ) -> Self:
        """Fit to the training trials' ``words``, and to each subject's features with their words.

        ``responses`` is read only if there is a choice to make.
        """
        options, start = [], 0
        for source in lexicon.sources:
            options.append(list[Block]())
            for layer in source.layers or [None]:
                options[-1].append(Block(start, start := start + source.n_dims, layer))
        blocks = [block for own in options for block in own]
        if len(blocks) > 1:
            common = [word for word, _ in Counter(words).most_common(_MAX_WORDS)]
            target, vectors = _similarities(common, responses), lexicon.vectors.lookup(common)
            centred = {block: cls.of([block], vectors)(vectors) for block in blocks}
            kernels = {block: own @ own.T for block, own in centred.items()}
            blocks = [min(own, key=lambda b: _explain([kernels[b]], target)[0]) for own in options]
            _, weights = _explain([kernels[block] for block in blocks], target)
            weights = (1 + weights / weights.mean()) / 2  # halfway to equal, as they are noisy
            blocks = [b._replace(weight=float(w)) for b, w in zip(blocks, weights, strict=True)]
        return cls.of(blocks, lexicon.vectors.lookup(sorted({*words})))

    @classmethod
    def of(cls, blocks: list[Block], vectors: Floats) -> Self:
        """Centre ``blocks`` on ``vectors``."""
        parts = (_unit(vectors[:, block.start : block.stop]) for block in blocks)
        return cls(blocks, [own.sum(axis=0) / max(1, int(own.any(axis=1).sum())) for own in parts])

    def __call__(self, vectors: Floats) -> Floats:
        """Return centred unit vectors. A vector's length mostly reflects the word's frequency."""
        parts = []
        for (start, stop, _, weight), centre in zip(self.blocks, self.centres, strict=True):
            own = _unit(vectors[:, start:stop])
            # A source that lacks a word has no say in its vector.
            parts.append(weight**0.5 * _unit(own - centre) * own.any(axis=1, keepdims=True))
        return _unit(np.hstack(parts))


def _similarities(words: list[str], responses: Iterable[tuple[Floats, list[str]]]) -> Doubles:
    """Correlate the mean responses to ``words``, and average over subjects."""
    total = np.zeros((len(words), len(words)))
    for features, own in responses:
        sums = (np.array(words)[:, None] == own).astype(np.float32) @ features
        powers, axes = np.linalg.eigh((sums := _unit(sums)) @ sums.T)
        total += axes * (powers / (powers + _SHRINKAGE)) @ axes.T
    spread = np.sqrt(total.diagonal().clip(1e-9))
    return total / spread / spread[:, None] + 1 / len(words)  # centring took this direction


def _explain(kernels: list[Floats], target: Doubles) -> tuple[float, Doubles]:
    """Fit ``target`` as a sum of ``kernels`` and noise; return the deviance and their weights."""
    from scipy import optimize  # decoding does without

    terms = np.array([*kernels, np.eye(len(target))])

    def deviance(weights: Doubles) -> tuple[float, Doubles]:
        inverse = np.linalg.inv(np.tensordot(weights, terms, 1))
        gradient = np.tensordot(terms, inverse - inverse @ target @ inverse)
        return np.sum(inverse * target) - np.linalg.slogdet(inverse)[1], gradient

    start = [0.1] * len(kernels) + [1.0]
    best = optimize.minimize(deviance, start, jac=True, bounds=[(1e-3, None)] * len(terms))
    return best.fun, best.x[:-1]


def _unit(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.divide(rows, np.where(lengths > 0, lengths, 1))
