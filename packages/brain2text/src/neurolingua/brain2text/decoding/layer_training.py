"""Training the input layer alone, behind which the encoder is frozen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.data.batches import Inputs, collate, group_by_length
from neurolingua.brain2text.data.examples import Example
from neurolingua.brain2text.data.sentences import BEFORE
from neurolingua.brain2text.network.encoder import Encoder
from neurolingua.brain2text.network.layers import length_mask
from neurolingua.brain2text.network.loss import align, ctc_costs
from neurolingua.brain2text.network.sensors import FoldedLayer
from neurolingua.neurodata import ArraySignal, Preprocessing

Layer = tuple[Tensor, Tensor]  # as `InputLayer.fold` gives it

_N_PASSES, _BATCH = 4, 4
_GAIN_RATE = 0.03
# The length of a step, and the noise that is added. An implant's channels each change their tuning,
# and with short steps the layer falls further behind every day, until the text is lost.
_PACE, _PACE_OF_SPIKES = (0.3, 0.3), (0.8, 0.5)
_N_RESTS = 8  # that are joined into one


def with_idle(examples: Sequence[Example], settings: Preprocessing) -> list[Example]:
    """Add some rest, and sentences, as a running scale gives them once it has seen only rest.

    Without these, the layer turns up its gain until rest is read as words.
    """
    idle, n_times = list[Example](), round(BEFORE * (settings.sfreq or 1))
    for at in range(0, len(examples), _N_RESTS // 2):
        rests = (examples[(at + n) % len(examples)].signal for n in range(_N_RESTS))
        rest = ArraySignal(np.hstack([x.read(0, min(n_times, x.n_times)) for x in rests]))
        own = examples[at]
        idle.append(replace(own, signal=settings.scale(own.signal, rest)))
        idle.append(replace(own, signal=settings.scale(rest), typed=""))
    return [*examples, *idle]


@dataclass
class LayerTrainer:
    """Trains layers on examples whose ``typed`` holds their labels. It owns ``encoder``."""

    encoder: Encoder
    alphabet: Alphabet
    rng: np.random.Generator
    is_spikes: bool

    def improve(
        self, start: Layer, train: Sequence[Example], held: Sequence[Example], n_most: int
    ) -> Layer | None:
        """Return the layer after up to ``n_most`` steps, unless ``held`` is no more probable."""
        log_prior = self._log_prior(start, train)
        end = self._train(start, train, log_prior, n_most)
        layers = [start, end, (start[0].lerp(end[0], 0.5), start[1].lerp(end[1], 0.5))]
        with torch.no_grad():
            batches = list(self._batches(held))
            costs = [sum(float(self._cost(x, *b, log_prior)) for b in batches) for x in layers]
        best = min(range(len(layers)), key=costs.__getitem__)  # which is never a NaN's
        return layers[best] if best else None

    @torch.enable_grad()
    def _train(
        self, start: Layer, train: Sequence[Example], log_prior: Tensor, n_most: int
    ) -> Layer:
        """Learn a mixture of the channels, and an offset, to apply before the layer ``start``.

        Two parts of the mixture are found from few sentences: a gain, and one for the directions
        in which the channels now vary together.
        """
        matrix, bias = start
        identity = torch.eye(n_chans := matrix.shape[1], device=matrix.device)
        covariance = sum(np.cov(example.signal.read(), bias=True) for example in train)
        excess = (
            identity.new_tensor(covariance / np.trace(np.atleast_2d(covariance)) * n_chans)
            - identity
        )
        basis = torch.stack([identity, excess / torch.linalg.matrix_norm(excess, 2).clamp(min=1)])
        gains = matrix.new_zeros(2, 1, 1, requires_grad=True)
        free = matrix.new_zeros(1 + n_chans, n_chans, requires_grad=True)  # the offset comes first

        def layer() -> Layer:
            return matrix + ((gains * basis).sum(0) + free[1:]) @ matrix, bias + free[:1] @ matrix

        order = np.concatenate([self.rng.permutation(len(train)) for _ in range(_N_PASSES)])
        n_steps, adam = min(n_most, len(order) // _BATCH), torch.optim.Adam([gains])
        rate, noise = _PACE_OF_SPIKES if self.is_spikes else _PACE
        for step in range(n_steps):
            inputs, targets = self._batch([train[at] for at in order[step * _BATCH :][:_BATCH]])
            # Shuffled samples are noise with the channels' own covariance.
            inputs.signal.add_(
                inputs.signal[:, self.rng.permutation(inputs.signal.shape[1])], alpha=noise
            )
            cost, left = self._cost(layer(), inputs, targets, log_prior), 1 - step / n_steps
            gradient, gains.grad = torch.autograd.grad(cost, [free, gains])
            free.data -= rate * left * gradient / gradient.norm()
            adam.param_groups[0]["lr"] = _GAIN_RATE * left
            adam.step()
        with torch.no_grad():
            return layer()

    def _cost(self, layer: Layer, inputs: Inputs, targets: Tensor, log_prior: Tensor) -> Tensor:
        """Return CTC's cost, with each frame normalised as if the logits had the prior added."""
        logits, lengths = self._encode(layer, inputs)
        offsets = (logits.log_softmax(dim=-1) + log_prior).logsumexp(dim=-1)
        # Rest is judged as the decoder sees it, since the prior's blank would excuse strays.
        offsets = offsets * length_mask(lengths, logits.shape[1]) * (targets != BLANK).any(1, True)
        return ctc_costs(logits, lengths, targets).sum() + offsets.sum()

    @torch.no_grad()
    def _log_prior(self, layer: Layer, train: Sequence[Example]) -> Tensor:
        """Estimate the prior that training added to the logits of phones; letters had none."""
        counts = layer[0].new_ones(self.alphabet.n_classes)
        if not self.alphabet.words:
            return counts.log()
        for inputs, targets in self._batches(train):
            logits, lengths = self._encode(layer, inputs)
            mask = length_mask(lengths, logits.shape[1])[..., None]
            counts += (align(logits, lengths, targets) * mask).sum(dim=(0, 1))
        return (counts / counts.sum()).log()

    def _encode(self, layer: Layer, inputs: Inputs) -> tuple[Tensor, Tensor]:
        self.encoder.sensors = FoldedLayer(*layer)
        return self.encoder(inputs)[:2]

    def _batches(self, examples: Sequence[Example]) -> Iterator[tuple[Inputs, Tensor]]:
        return (self._batch([examples[at] for at in group]) for group in group_by_length(examples))

    def _batch(self, examples: Sequence[Example]) -> tuple[Inputs, Tensor]:
        batch, device = collate(examples, [], self.alphabet), self.encoder.device
        return Inputs._make(x.to(device) for x in batch.inputs), batch.targets.to(device)
