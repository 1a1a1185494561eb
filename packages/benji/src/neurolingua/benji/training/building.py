"""Building an untrained model for some data, from nothing or from a trained one."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from neurolingua.benji.data.layouts import FMRI
from neurolingua.benji.data.subject_transform import View, with_generic
from neurolingua.benji.data.trials import ANYONE, Key, by_key
from neurolingua.benji.decoding.model import NETWORK, Model
from neurolingua.benji.decoding.ranking import unit
from neurolingua.benji.network.encoders import Benji, Shape, take_weights
from neurolingua.benji.network.generators import Generators
from neurolingua.benji.training.datamodule import BenjiDataModule
from neurolingua.common.decoding.finetuning import Earlier
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.errors import InputError

_SIZES = ("width", "hidden", "subject_layers")


def new_model(
    data: BenjiDataModule, settings: Mapping[str, Any], start: Checkpoint | None
) -> Model:
    """Return a model for ``data``, with the subjects, words and weights of any ``start``.

    ``settings`` are the hyperparameters of a `BenjiModule`.
    """
    origin, words = Model.from_checkpoint(start) if start else None, defaultdict(set)
    for trial in data.trials["train"] + data.trials["val"]:
        words[trial.layout.name].add(trial.word)
    views = dict(origin.views) if origin else {}
    for name, known in origin.words.items() if origin else ():
        words[name].update(known)
    # Earlier subjects keep their rows in the subject layers, and their axes the size.
    n_components = next((v.images.shape[1] for k, v in views.items() if k.layout == FMRI), None)
    if n_components not in (None, settings["n_components"]):
        raise InputError("Fine-tuning keeps the run's n_components. Leave it out.")
    for key, trials in with_generic(data.trials["train"]).items():
        if key not in views:
            index = 0 if key.subject == ANYONE else 1 + _n_subjects(views, key.layout)
            views[key] = View.fit(trials, index, data.preprocessing, settings["n_components"])

    vectors = data.lexicon.vectors.lookup(sorted({trial.word for trial in data.trials["train"]}))
    shapes = {
        key.layout: _shape(view, _n_subjects(views, key.layout)) for key, view in views.items()
    }
    sizes = {name: settings[name] for name in (*_SIZES, "dropout")}
    model = Model(
        Benji(shapes, vectors.shape[1], **sizes),
        data.preprocessing,
        data.lexicon.excerpt(data.words.union(*words.values())),
        unit(vectors).mean(axis=0),
        views,
        {name: tuple(sorted(own)) for name, own in words.items()},
        data.fingerprints,
        data.input_spec.simulated,
    )
    if start and origin:
        present = {*by_key(data.trials["train"])}
        _inherit(model, origin, settings["linear_path"], present)
        absent = {key for key in origin.fusion.keys() - present if key.subject != ANYONE}
        # The generic view stays as it is too, unless the split is meant to score it.
        scored = {key.generic for key in present if data.split.holds_out_subjects}
        absent |= {key.generic for key in absent} & origin.fusion.keys() - scored
        model.earlier = Earlier.keep(start, sorted(map(tuple, absent)), Model.from_checkpoint)
        for key in absent:
            model.fusion[key], model.blend[key] = origin.fusion[key], origin.blend[key]
        model.inherited |= absent
    return model


def _n_subjects(views: Mapping[Key, View], name: str) -> int:
    return sum(key.layout == name and key.subject != ANYONE for key in views)


def _shape(view: View, n_subjects: int) -> Shape:
    layout = view.layout
    n_chans = layout.n_chans if view.axes is None else view.axes.shape[1]
    return Shape(n_chans=n_chans, n_times=layout.n_times, sfreq=layout.sfreq, n_subjects=n_subjects)


def _inherit(model: Model, origin: Model, with_paths: bool, present: set[Key]) -> None:
    for name in _SIZES:
        if model.network.settings[name] != origin.network.settings[name]:
            raise InputError(f"Fine-tuning keeps the run's {name}. Leave it out.")
    if with_paths and not origin.paths:
        raise InputError("The run has no linear paths to add to. Leave linear_path out.")
    take_weights(model.network, origin.network)
    if origin.generators:
        model.generators = Generators(model.network.settings).eval()
        take_weights(model.generators, origin.generators)
    model.centre, model.fingerprints = origin.centre, model.fingerprints | origin.fingerprints
    if with_paths:
        model.paths = dict(origin.paths)
        model.inherited = model.paths.keys() - present
        # New subjects' trials say nothing of how far to trust the pooled path.
        for key in model.inherited:
            fusion, blend = (
                {name: weight for name, weight in weights[key].items() if name != NETWORK}
                for weights in (origin.fusion, origin.blend)
            )
            if fusion and blend:
                model.fusion[key], model.blend[key] = fusion, blend
