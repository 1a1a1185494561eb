"""Neuro-tokens: a vector per word of signal, aligned with the LLM's word embeddings.

The encoder's frames are cut where CTC guesses a space. Dynamic time warping pairs the resulting
vectors with the embeddings of the true words, for a SigLIP loss.
"""

import math

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from neurolingua.brain2text.network.layers import length_mask

_SAME_WORD = 0.999  # cosine


class WordTokenizer(nn.Module):
    """Cuts the encoder's frames where CTC guesses a space, and makes a vector of each word."""

    def __init__(self, width: int, llm_width: int) -> None:
        super().__init__()
        blocks = [(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(2)]
        self.frame_layers = nn.Sequential(*blocks[0], *blocks[1])
        self.output = nn.Identity() if width == llm_width else nn.Linear(width, llm_width)
        self.log_scale = nn.Parameter(torch.tensor(math.log(10)))
        self.bias = nn.Parameter(torch.tensor(-10.0))

    def forward(self, frames: Tensor, is_space: Tensor, lengths: Tensor) -> list[Tensor]:
        """Map ``(batch, n_frames, width)`` to each sentence's ``(n_words, llm_width)``.

        With the other arguments on the CPU, nothing here waits for a GPU.
        """
        is_in_word, sizes, counts = find_words(is_space, lengths)
        rows, steps = is_in_word.nonzero().to(frames.device, non_blocking=True).T
        features = self.frame_layers(frames[rows, steps]).float()
        sizes = sizes.to(frames.device, non_blocking=True)
        means = torch.segment_reduce(features, "mean", lengths=sizes, unsafe=True)
        return list(self.output(means).split(counts.tolist()))

    def alignment_loss(self, vectors: list[Tensor], targets: list[Tensor]) -> Tensor:
        """Pair words by DTW within each sentence, and return SigLIP's loss over all pairs.

        Two pairs with the same target count neither for nor against each other.
        """
        neural = F.normalize(torch.cat(vectors).float(), dim=1)
        paired = F.normalize(pair_words(vectors, targets).float(), dim=1)
        with torch.autocast(neural.device.type, enabled=False):  # 0.999 is 1 in bfloat16
            logits = self.log_scale.exp() * (neural @ paired.T) + self.bias
            is_pair = torch.eye(len(neural), device=neural.device)
            weights = is_pair.maximum(paired @ paired.T < _SAME_WORD)
        total = F.binary_cross_entropy_with_logits(logits, is_pair, weights, reduction="sum")
        return total / len(neural)


def find_words(is_space: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Find the runs of frames other than spaces. A sentence of only spaces is one word.

    Returns a ``(batch, n_frames)`` mask of them, the frames per word, and the words per sentence.
    """
    is_signal = length_mask(lengths, is_space.shape[1])
    is_in_word = is_signal & ~is_space
    is_in_word |= is_signal & ~is_in_word.any(dim=1, keepdim=True)
    starts = is_in_word & ~F.pad(is_in_word, (1, 0))[:, :-1]
    return is_in_word, starts[is_in_word].cumsum(0).bincount()[1:], starts.sum(dim=1)


@torch.no_grad()
def pair_words(vectors: list[Tensor], targets: list[Tensor]) -> Tensor:
    """Return for each vector the first target that it meets on its sentence's DTW path."""
    sizes = np.array([list(map(len, side)) for side in (vectors, targets)]).T
    neural, words = (
        F.normalize(pad_sequence(side, True).float(), dim=2) for side in (vectors, targets)
    )
    costs = (1 - neural @ words.mT).double().cpu().numpy()
    matches = torch.from_numpy(_first_matches(costs, sizes)).to(words.device, non_blocking=True)
    return torch.cat(targets)[matches]


@numba.njit(cache=True)
def _first_matches(costs: NDArray[np.float64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    matches = np.zeros(sizes[:, 0].sum(), np.int64)
    first_row = first_column = 0
    for sentence in range(len(sizes)):
        n, m = sizes[sentence, 0], sizes[sentence, 1]
        total = np.full((n + 1, m + 1), np.inf)
        total[0, 0] = 0
        for i in range(n):
            for j in range(m):
                best = min(total[i, j], total[i, j + 1], total[i + 1, j])
                total[i + 1, j + 1] = costs[sentence, i, j] + best
        i, j = n - 1, m - 1
        while i >= 0 and j >= 0:  # backwards, so the last match written is the first met
            matches[first_row + i] = first_column + j
            diagonal, up, left = total[i, j], total[i, j + 1], total[i + 1, j]
            if diagonal <= min(up, left):
                i, j = i - 1, j - 1
            elif up <= left:
                i -= 1
            else:
                j -= 1
        first_row, first_column = first_row + n, first_column + m
    return matches
