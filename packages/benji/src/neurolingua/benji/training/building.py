"""Building an untrained model for some data, from scratch or from a pretrained one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from neurolingua.benji.data.mixture import MAX_TRIALS, Mixture
from neurolingua.benji.data.subject_transform import SubjectTransform, with_generic
from neurolingua.benji.data.trials import ANYONE, Key, by_key, transformed, words_by_layout
from neurolingua.benji.decoding.experts import NETWORK
from neurolingua.benji.decoding.model import Model, TrainingRecord
from neurolingua.benji.network.encoders import Benji, Shape, take_weights
from neurolingua.benji.network.generators import Generators
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.common.training.processes import once
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.windows import evenly_spaced

_SIZES = ("width", "hidden", "subject_layers")


def new_model(
    data: BenjiDataModule, settings: Mapping[str, Any], checkpoint: Checkpoint | None
) -> Model:
    """Return a model for ``data``, with the subjects, words and weights of any pretrained one.

    ``settings`` are the hyperparameters of a `BenjiModule`.
    """
    pretrained = Model.from_checkpoint(checkpoint) if checkpoint else None
    words = words_by_layout(data.trials["train"] + data.trials["val"])
    transforms = dict(pretrained.transforms) if pretrained else {}
    for name, known in pretrained.words.items() if pretrained else ():
        words[name].update(known)
    # Earlier subjects keep their rows in the subject layers, and their number of components.
    n_components = settings["n_components"]
    if any(t.images.shape[1] != n_components for t in transforms.values() if t.layout.is_fmri):
        raise InputError("Fine-tuning keeps the run's n_components. Leave it out.")
    for key, trials in with_generic(data.trials["train"]).items():
        if key not in transforms:
            index = 0 if key.subject == ANYONE else 1 + _n_subjects(transforms, key.layout)
            fit = partial(SubjectTransform.fit, trials, index, data.preprocessing, n_components)
            transforms[key] = once(fit)

    mixture = pretrained.mixture if pretrained else once(lambda: _fit_mixture(data, transforms))
    shapes = {k.layout: _shape(t, _n_subjects(transforms, k.layout)) for k, t in transforms.items()}
    sizes = {name: settings[name] for name in (*_SIZES, "dropout")}
    model = Model(
        Benji(shapes, sum(map(len, mixture.centres)), **sizes),
        data.preprocessing,
        data.lexicon.excerpt(data.words.union(*words.values())),
        mixture,
        transforms,
        {name: tuple(sorted(own)) for name, own in words.items()},
        TrainingRecord({*data.fingerprints}, data.simulated),
    )
    if checkpoint and pretrained:
        present = {*by_key(data.trials["train"])}
        _inherit(model, pretrained, settings["linear_path"], present)
        absent = _absent(pretrained, present, data.split.holds_out_subjects)
        model.earlier = Earlier.keep(checkpoint, sorted(map(tuple, absent)), Model.from_checkpoint)
        model.decoding_weights |= {key: pretrained.decoding_weights[key] for key in absent}
        model.generation_weights |= {key: pretrained.generation_weights[key] for key in absent}
        model.inherited |= absent
    return model


def _fit_mixture(data: BenjiDataModule, transforms: Mapping[Key, SubjectTransform]) -> Mixture:
    train = data.trials["train"]
    samples = {key: evenly_spaced(own, MAX_TRIALS) for key, own in by_key(train).items()}
    responses = (
        (transformed(transforms[key].features, own), [trial.word for trial in own])
        for key, own in samples.items()
    )
    return Mixture.fit(data.lexicon, [trial.word for trial in train], responses)


def _n_subjects(transforms: Mapping[Key, SubjectTransform], name: str) -> int:
    return sum(key.layout == name and key.subject != ANYONE for key in transforms)


def _shape(transform: SubjectTransform, n_subjects: int) -> Shape:
    layout = transform.layout
    n_chans = layout.n_chans if transform.axes is None else transform.axes.shape[1]
    return Shape(n_chans=n_chans, n_times=layout.n_times, sfreq=layout.sfreq, n_subjects=n_subjects)


def _absent(pretrained: Model, present: set[Key], holds_out_subjects: bool) -> set[Key]:
    """Return the subjects whom the new data lacks, with their encoders' generic subjects.

    A generic subject is tuned after all if the split is meant to score it.
    """
    fitted = pretrained.decoding_weights.keys()
    absent = {key for key in fitted - present if key.subject != ANYONE}
    scored = {key.generic for key in present if holds_out_subjects}
    return absent | (({key.generic for key in absent} & fitted) - scored)


def _inherit(model: Model, pretrained: Model, with_paths: bool, present: set[Key]) -> None:
    """Copy the weights of the networks and, ``with_paths``, the linear paths."""
    for name in _SIZES:
        if model.network.settings[name] != pretrained.network.settings[name]:
            raise InputError(f"Fine-tuning keeps the run's {name}. Leave it out.")
    if with_paths and not pretrained.paths:
        raise InputError("The run has no linear paths to add to. Leave linear_path out.")
    take_weights(model.network, pretrained.network)
    if pretrained.generators:
        model.generators = Generators(model.network.settings).eval()
        take_weights(model.generators, pretrained.generators)
    model.record.fingerprints.update(pretrained.record.fingerprints)
    if with_paths:
        model.paths = dict(pretrained.paths)
        model.inherited = model.paths.keys() - present
        # New subjects' trials say nothing of how far to trust the pooled path.
        for key in model.inherited:
            decoding, generation = (
                {name: weight for name, weight in weights[key].items() if name != NETWORK}
                for weights in (pretrained.decoding_weights, pretrained.generation_weights)
            )
            if decoding and generation:
                model.decoding_weights[key], model.generation_weights[key] = decoding, generation
