"""A trained model's state, and its form in a checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from neurolingua.benji.data.layouts import Layout
from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.benji.data.mixture import Block, Mixture
from neurolingua.benji.data.subject_transform import SubjectTransform
from neurolingua.benji.data.trials import ANYONE, Key
from neurolingua.benji.decoding import experts
from neurolingua.benji.decoding.experts import NETWORK, Ensemble, Expert, LinearExpert, Weights
from neurolingua.benji.decoding.linear import LinearMaps, Profile
from neurolingua.benji.decoding.plausibility import Plausibility
from neurolingua.benji.network.encoders import Benji
from neurolingua.benji.network.generators import Generators
from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.storage.checkpoints import Checkpoint, converted, network_weights
from neurolingua.neurodata import Preprocessing, Recording
from neurolingua.neurodata.recordings.signals import Floats


class TrainingRecord(NamedTuple):
    """What a later test or fine-tuning needs to know of the training data."""

    fingerprints: set[int]  # of the training and validation trials
    simulated: bool
    splits_by_time: bool = True  # whether words could be held out by a stretch of time


@dataclass
class Model:
    """The networks, and all that is fitted around them. `ensemble` applies them to a subject.

    Attributes
    ----------
    network : Benji
        Stage 1.
    mixture : Mixture
        Which of the lexicon's layers are used, with their weights and centres.
    words : dict of str to tuple of str
        For each encoder, the words of training and validation.
    generators : Generators or None
        Stage 2.
    inherited : set of Key
        The subjects whose linear paths came from a pretrained model, and are not fitted again.
    decoding_weights, generation_weights : dict of Key to dict of str to float
        The experts' weights. Calibration sets them.
    plausibility : dict of Key to Plausibility
        For the subjects who had enough validation trials.
    earlier : Earlier or None
        After fine-tuning, the pretrained model, for the subjects whom the new data lacked.
    """

    network: Benji
    preprocessing: Preprocessing
    lexicon: Lexicon
    mixture: Mixture
    transforms: dict[Key, SubjectTransform]
    words: dict[str, tuple[str, ...]]
    record: TrainingRecord
    generators: Generators | None = None
    paths: dict[Key, LinearMaps] = field(default_factory=dict)
    inherited: set[Key] = field(default_factory=set)
    decoding_weights: dict[Key, Weights] = field(default_factory=dict)
    generation_weights: dict[Key, Weights] = field(default_factory=dict)
    plausibility: dict[Key, Plausibility] = field(default_factory=dict)
    earlier: "Earlier[Model] | None" = None

    @property
    def device(self) -> torch.device:
        """Where the networks are."""
        return self.network.log_temperature.device

    def to(self, device: torch.device | str) -> Self:
        """Move the networks to ``device``."""
        for network in filter(None, (self.network, self.generators)):
            network.to(device)
        return self

    def for_subject(self, key: Key) -> "Model":
        """Return this model or, for a subject whom fine-tuning left alone, the earlier one."""
        if self.earlier and key in self.earlier.subjects:
            return self.earlier.model.to(self.device).for_subject(key)
        return self

    def ensemble(self, key: Key) -> Ensemble:
        """Return the experts of a subject. Before calibration, only the network has a weight."""
        model = self.for_subject(key := self.known(key))
        transform = model.transforms[key]
        network = experts.NetworkExpert(transform, model.network, model.generators)
        named: dict[str, Expert] = {NETWORK: network}
        for own in filter(model.paths.__contains__, (key, key.generic)):
            named[experts.path_name(own)] = LinearExpert(model.transforms[own], model.paths[own])
        weights = model.decoding_weights.get(key, {NETWORK: 1.0})
        return Ensemble(transform, named, weights, model.generation_weights.get(key, {}))

    def known(self, key: Key) -> Key:
        """Return ``key`` or, for a subject who was not in training, the generic one."""
        return key if key in self.transforms else key.generic

    def layouts_for(self, recording: Recording, subject: str) -> list[Layout]:
        """Return the layouts that could take ``recording``, the subject's own first."""
        keys = [key for who in (subject, ANYONE) for key in self.transforms if key.subject == who]
        layouts = {key.layout: self.transforms[key].layout for key in keys}
        return [layout for layout in layouts.values() if layout.fits(recording)]

    def vectors(self, words: Sequence[str]) -> Floats:
        """Return the centred unit vectors of ``words``, ``(n_words, n_dims)``."""
        return self.centred(self.lexicon.vectors.lookup(words))

    def centred(self, vectors: Floats) -> Floats:
        """Turn the lexicon's ``vectors`` into what the experts take."""
        return self.mixture(vectors)

    def to_dict(self) -> Checkpoint:
        """Return tensors and plain values: all but the weights of ``network``."""
        by_key: dict[str, Mapping[Key, Any]] = {
            "views": {key: asdict(own) for key, own in self.transforms.items()},
            "paths": {key: vars(path) for key, path in self.paths.items()},
            "fusion": self.decoding_weights,
            "blend": self.generation_weights,
            "plausibility": {key: vars(own) for key, own in self.plausibility.items()},
        }
        values = {
            "preprocessing": asdict(self.preprocessing),
            "lexicon": self.lexicon.to_dict(),
            "blocks": [*map(tuple, self.mixture.blocks)],
            "centres": self.mixture.centres,
            "words": self.words,
            "fingerprints": np.array(sorted(self.record.fingerprints), np.int64),
            "simulated": self.record.simulated,
            "splits_by_time": self.record.splits_by_time,
            "inherited": sorted(self.inherited),
            "generators": self.generators and dict(self.generators.state_dict()),
            **{name: list(own.items()) for name, own in by_key.items()},
        }
        return converted(values, np.ndarray, torch.tensor)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """Build the model that ``checkpoint`` holds."""
        network, generators = Benji(**checkpoint["network"]).eval(), None
        network.load_state_dict(network_weights(checkpoint))
        if state := checkpoint["model"]["generators"]:
            generators = Generators(network.settings).eval()
            generators.load_state_dict(state)
        saved = converted(checkpoint["model"], Tensor, lambda tensor: tensor.cpu().numpy())
        fingerprints = {*saved["fingerprints"].tolist()}
        return cls(
            network,
            Preprocessing(**saved["preprocessing"]),
            Lexicon.from_dict(saved["lexicon"]),
            Mixture([Block(*block) for block in saved["blocks"]], saved["centres"]),
            {Key(*key): SubjectTransform.from_dict(own) for key, own in saved["views"]},
            saved["words"],
            TrainingRecord(fingerprints, saved["simulated"], saved["splits_by_time"]),
            generators,
            {
                Key(*key): LinearMaps(**path | {"profile": Profile(*path["profile"])})
                for key, path in saved["paths"]
            },
            {Key(*key) for key in saved["inherited"]},
            decoding_weights={Key(*key): own for key, own in saved["fusion"]},
            generation_weights={Key(*key): own for key, own in saved["blend"]},
            plausibility={Key(*k): Plausibility(**v) for k, v in saved["plausibility"]},
            earlier=Earlier.read(checkpoint, cls.from_checkpoint),
        )
