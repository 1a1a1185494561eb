"""The experts that score a subject's trials and generate responses, and their weighted ensemble.

There are up to three: the network, the subject's own linear path and, in EEG and MEG, the linear
path pooled over subjects. Each embeds trials and words as unit vectors. A logit is the weighted
sum of the experts' cosines, which is one product of two joined vectors.

Windows are ``(n_trials, n_chans, n_times)``. Word vectors are centred, ``(n_words, n_dims)``.
A deviation is a scaled response less the subject's mean response.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.data.trials import Key
from neurolingua.benji.decoding.linear import LinearMaps
from neurolingua.benji.decoding.ranking import product, unit
from neurolingua.benji.network.encoders import Benji
from neurolingua.benji.network.generators import Generators
from neurolingua.neurodata.recordings.signals import Floats

NETWORK, OWN, POOLED = "network", "own", "pooled"

ByExpert = dict[str, Floats]
Weights = dict[str, float]


def path_name(key: Key) -> str:
    """Return the name of the expert that a linear path fitted for ``key`` is."""
    return POOLED if key == key.generic else OWN


@dataclass(frozen=True)
class NetworkExpert:
    """The networks of both stages, applied to one subject."""

    transform: SubjectTransform
    network: Benji
    generators: Generators | None

    def embed_trials(self, windows: Floats) -> Floats:
        """Return a unit vector per trial."""
        encoder = partial(self.network, self.transform.layout.name)
        subjects = np.full(len(windows), self.transform.index)
        return self._apply(encoder, self.transform.inputs(windows), subjects)

    def embed_words(self, vectors: Floats) -> Floats:
        """Return a unit vector per word."""
        return self._apply(self.network.project, vectors)

    def deviations(self, vectors: Floats) -> Floats:
        """Return the deviation that each word is expected to evoke."""
        assert self.generators is not None
        layout, subjects = self.transform.layout, np.full(len(vectors), self.transform.index)
        output = self._apply(self.generators[layout.name], self.embed_words(vectors), subjects)
        return (output[..., 0] @ self.transform.images.T)[..., None] if layout.is_fmri else output

    @torch.inference_mode()
    def _apply(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> Floats:
        """Call ``function`` on the networks' device, in float32 whatever training's precision."""
        device = self.network.log_temperature.device
        with torch.autocast(device.type, enabled=False):
            return function(*(torch.from_numpy(x).to(device) for x in arrays)).cpu().numpy()


@dataclass(frozen=True)
class LinearExpert:
    """A linear path, with the transform that it was fitted through."""

    transform: SubjectTransform
    path: LinearMaps

    def codes(self, windows: Floats) -> Floats:
        """Return the code that each trial decodes to."""
        return self.transform.features(windows) @ self.path.decoding

    def embed_trials(self, windows: Floats) -> Floats:
        """Return a vector per trial, of length 1 at most."""
        return self.path.embed(self.transform.features(windows))

    def embed_words(self, vectors: Floats) -> Floats:
        """Return a unit vector per word."""
        return unit(product(vectors, self.path.coding))

    def deviations(self, vectors: Floats) -> Floats:
        """Return the deviation that each word is expected to evoke, up to a factor."""
        return self.transform.unbinned(vectors @ self.path.coding @ self.path.encoding)


Expert = NetworkExpert | LinearExpert


@dataclass(frozen=True)
class Ensemble:
    """One subject's experts, by name, with their weights. An expert without a weight is unused."""

    transform: SubjectTransform
    experts: dict[str, Expert]
    decoding_weights: Weights
    generation_weights: Weights

    def embed_trials(self, windows: Floats) -> Floats:
        """Return a joined vector per trial."""
        return self.join({n: self.experts[n].embed_trials(windows) for n in self.decoding_weights})

    def embed_words(self, vectors: Floats) -> Floats:
        """Return a joined vector per word."""
        return self.join({n: self.experts[n].embed_words(vectors) for n in self.decoding_weights})

    def join(self, embedded: Mapping[str, Floats]) -> Floats:
        """Join the experts' vectors, of trials or of words, so that their products are logits."""
        return np.hstack([w**0.5 * embedded[name] for name, w in self.decoding_weights.items()])

    def deviations(self, vectors: Floats) -> Floats:
        """Return the weighted sum of the experts' deviations."""
        weights = self.generation_weights.items()
        return np.sum([w * self.experts[name].deviations(vectors) for name, w in weights], axis=0)
