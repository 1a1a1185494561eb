"""All that a trained model consists of, and how its parts score and generate together.

Up to three experts judge a trial: the network, the subject's own linear path and, in EEG and
MEG, the linear path pooled over subjects. Each gives a cosine between the trial and a word.
The logit is their weighted sum, which is one product of two joined vectors.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.benji.data.subject_transform import View
from neurolingua.benji.data.trials import ANYONE, Key, thin
from neurolingua.benji.decoding.linear import LinearPath, Profile
from neurolingua.benji.decoding.plausibility import Plausibility
from neurolingua.benji.decoding.ranking import product, unit
from neurolingua.benji.network.encoders import Benji
from neurolingua.benji.network.generators import Generators
from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.storage.checkpoints import Checkpoint, converted
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.signals import Floats

NETWORK, OWN, POOLED = "network", "own", "pooled"

ByExpert = dict[str, Floats]
Weights = dict[str, float]


@dataclass
class Model:
    """The networks, with what is fitted in closed form around them.

    Attributes
    ----------
    network : Benji
        Stage 1.
    preprocessing : Preprocessing
    lexicon : Lexicon
    centre : array, shape (n_dims,)
        The mean direction of the training words' vectors.
    views : dict of Key to View
    words : dict of str to tuple of str
        For each encoder, the words of training and validation.
    fingerprints : set of int
        Those of their trials, by which a test knows a trial that is not new.
    simulated : bool
        Whether any training data was simulated.
    generators : Generators or None
        Stage 2.
    paths : dict of Key to LinearPath
    inherited : set of Key
        The views whose linear paths came from an earlier model, and stay as they are.
    fusion, blend : dict of Key to dict of str to float
        The experts' weights in decoding and in generation. They are empty until training ends.
    plausibility : dict of Key to Plausibility
        For the views that had enough validation trials.
    earlier : Earlier or None
        After fine-tuning, the model of the views that were absent from it.
    """

    network: Benji
    preprocessing: Preprocessing
    lexicon: Lexicon
    centre: Floats
    views: dict[Key, View]
    words: dict[str, tuple[str, ...]]
    fingerprints: set[int]
    simulated: bool
    generators: Generators | None = None
    paths: dict[Key, LinearPath] = field(default_factory=dict)
    inherited: set[Key] = field(default_factory=set)
    fusion: dict[Key, Weights] = field(default_factory=dict)
    blend: dict[Key, Weights] = field(default_factory=dict)
    plausibility: dict[Key, Plausibility] = field(default_factory=dict)
    earlier: "Earlier[Model] | None" = None

    @property
    def device(self) -> torch.device:
        """Where the networks are."""
        return self.network.log_temperature.device

    def to(self, device: torch.device) -> Self:
        """Move the networks to ``device``."""
        for network in filter(None, (self.network, self.generators)):
            network.to(device)
        return self

    def for_view(self, key: Key) -> "Model":
        """Return this model or, for a view that fine-tuning left alone, the earlier one."""
        if self.earlier and key in self.earlier.subjects:
            return self.earlier.model.to(self.device).for_view(key)
        return self

    def known(self, key: Key) -> Key:
        """Return ``key`` or, for a subject who was not in training, that of anyone."""
        return key if key in self.views else key.generic

    def layouts_for(self, recording: Recording, subject: str) -> list[Layout]:
        """Return the layouts that could take ``recording``, the subject's own first."""
        keys = [key for who in (subject, ANYONE) for key in self.views if key.subject == who]
        layouts = {key.layout: self.views[key].layout for key in keys}
        return [layout for layout in layouts.values() if layout.fits(recording)]

    def vectors(self, words: Sequence[str]) -> Floats:
        """Return the centred unit vectors of ``words``, ``(n_words, n_dims)``."""
        return self.centred(self.lexicon.vectors.lookup(words))

    def centred(self, vectors: Floats) -> Floats:
        """Remove what all words share, and their length, which tells mostly of frequency."""
        return unit(unit(vectors) - self.centre)

    def experts(self, key: Key) -> dict[str, Key]:
        """Return who can judge a subject's trials, and through whose view."""
        paths = {POOLED: key.generic} if key.subject == ANYONE else {OWN: key, POOLED: key.generic}
        fitted = self.for_view(key).paths
        return {NETWORK: key} | {name: k for name, k in paths.items() if k in fitted}

    def embed_trials(self, key: Key, windows: Floats, names: Iterable[str]) -> ByExpert:
        """Return the named experts' unit vectors for ``(n_trials, n_chans, n_times)``."""
        model, embedded = self.for_view(key), {}
        for name in names:
            view = self.views[seen_as := self.experts(key)[name]]
            if name == NETWORK:
                inputs = view.inputs(windows), np.full(len(windows), view.index)
                embedded[name] = _apply(model.network, partial(model.network, key.layout), inputs)
            else:
                embedded[name] = unit(view.features(windows) @ model.paths[seen_as].decoding)
        return embedded

    def project(self, vectors: Floats) -> Floats:
        """Return the network's unit vectors for words' centred `vectors`."""
        return _apply(self.network, self.network.project, [vectors])

    def embed_words(self, key: Key, vectors: Floats, names: Iterable[str]) -> ByExpert:
        """Return the named experts' unit vectors for words' centred `vectors`."""
        model = self.for_view(key)
        return {
            name: model.project(vectors)
            if name == NETWORK
            else unit(product(vectors, model.paths[self.experts(key)[name]].coding))
            for name in names
        }

    def response(self, key: Key, windows: Floats, words: Floats) -> Floats:
        """Return two features of how strongly trials respond, ``(n_trials, 2)``.

        They are the best cosine with any of the joined ``words``, and the size of the linear code.
        """
        weights, seen_as = self.fusion[key], self.experts(key)
        logits = joined(self.embed_trials(key, windows, weights), weights) @ words.T
        size = np.zeros(len(windows))
        if linear := seen_as.get(OWN, seen_as.get(POOLED)):
            path, known = self.for_view(key).paths[linear], thin(self.words[key.layout], 256)
            codes = self.views[linear].features(windows) @ path.decoding
            usual = np.linalg.norm(self.vectors(known) @ path.coding, axis=1).mean() or 1
            size = np.log(np.linalg.norm(codes, axis=1) / usual + 1e-9) / 2
        return np.c_[logits.max(axis=1) / sum(weights.values()), size]

    def joined_words(self, key: Key, vectors: Floats) -> Floats:
        """Return the `joined` embeddings of words' centred `vectors`."""
        return joined(self.embed_words(key, vectors, self.fusion[key]), self.fusion[key])

    def deviations(self, key: Key, vectors: Floats, names: Iterable[str]) -> ByExpert:
        """Return how the named experts expect responses to depart from the subject's mean."""
        model, view, expected = self.for_view(key), self.views[key], {}
        for name in names:
            if name == NETWORK:
                assert model.generators is not None
                inputs = model.project(vectors), np.full(len(vectors), view.index)
                expected[name] = _apply(model.generators, model.generators[key.layout], inputs)
                if view.layout.is_fmri:
                    expected[name] = (expected[name][..., 0] @ view.images.T)[..., None]
            else:
                path = model.paths[self.experts(key)[name]]
                expected[name] = view.unbinned(vectors @ path.coding @ path.encoding)
        return expected

    def blended(self, key: Key, vectors: Floats) -> Floats:
        """Return the experts' joint `deviations`, ``(n_words, n_chans, n_times)``."""
        expected = self.deviations(key, vectors, self.blend[key])
        return np.sum([weight * expected[name] for name, weight in self.blend[key].items()], axis=0)

    def to_dict(self) -> Checkpoint:
        """Return tensors and plain values: all but the weights of ``network``."""
        by_key: dict[str, Mapping[Key, Any]] = {
            "views": {key: view.to_dict() for key, view in self.views.items()},
            "paths": {key: vars(path) for key, path in self.paths.items()},
            "fusion": self.fusion,
            "blend": self.blend,
            "plausibility": {key: vars(own) for key, own in self.plausibility.items()},
        }
        return converted(
            {
                "preprocessing": asdict(self.preprocessing),
                "lexicon": self.lexicon.to_dict(),
                "centre": self.centre,
                "words": self.words,
                "fingerprints": np.array(sorted(self.fingerprints), np.int64),
                "simulated": self.simulated,
                "inherited": sorted(self.inherited),
                "generators": self.generators and dict(self.generators.state_dict()),
                **{name: list(values.items()) for name, values in by_key.items()},
            },
            np.ndarray,
            torch.tensor,
        )

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """Build the model that ``checkpoint`` holds."""
        weights, generators = checkpoint["state_dict"], None
        network = Benji(**checkpoint["network"]).eval()
        network.load_state_dict({name: weights[f"network.{name}"] for name in network.state_dict()})
        if state := checkpoint["model"]["generators"]:
            generators = Generators(network.settings).eval()
            generators.load_state_dict(state)
        saved = converted(checkpoint["model"], Tensor, lambda tensor: tensor.cpu().numpy())
        return cls(
            network,
            Preprocessing(**saved["preprocessing"]),
            Lexicon.from_dict(saved["lexicon"]),
            saved["centre"],
            {Key(*key): View.from_dict(view) for key, view in saved["views"]},
            saved["words"],
            {*saved["fingerprints"].tolist()},
            saved["simulated"],
            generators,
            {
                Key(*key): LinearPath(**path | {"profile": Profile(*path["profile"])})
                for key, path in saved["paths"]
            },
            {Key(*key) for key in saved["inherited"]},
            fusion={Key(*key): own for key, own in saved["fusion"]},
            blend={Key(*key): own for key, own in saved["blend"]},
            plausibility={Key(*k): Plausibility(**v) for k, v in saved.get("plausibility", ())},
            earlier=Earlier.read(checkpoint, cls.from_checkpoint),
        )


def joined(embedded: Mapping[str, Floats], weights: Mapping[str, float]) -> Floats:
    """Join the experts' vectors, of trials or of words, so that their products are logits."""
    return np.hstack([weight**0.5 * embedded[name] for name, weight in weights.items()])


@torch.inference_mode()
def _apply(
    network: nn.Module, function: Callable[..., Tensor], arrays: Sequence[np.ndarray]
) -> Floats:
    """Call ``function`` where ``network`` is, in float32 whatever the training's precision."""
    device = next(network.parameters()).device
    with torch.autocast(device.type, enabled=False):
        return function(*(torch.from_numpy(array).to(device) for array in arrays)).cpu().numpy()
