"""Calibration: fitting the linear paths, and the weights that turn cosines into probabilities.

Every choice is made on validation trials, and departs from the simpler option only for a clear
gain. The linear paths are then fitted once more, to the validation trials as well.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np
from scipy import optimize, special

from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.subject_transform import MAX_TRIALS, with_generic
from neurolingua.benji.data.trials import Key, Trial, Trials, in_blocks, read_windows
from neurolingua.benji.decoding import linear
from neurolingua.benji.decoding.experts import NETWORK, OWN, POOLED, Weights, path_name
from neurolingua.benji.decoding.linear import SETTINGS, LinearMaps, Setting
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.decoding.plausibility import Plausibility
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata.recordings.windows import evenly_spaced

Groups = dict[Key, list[Trial]]
Losses = Callable[[Doubles], Doubles]  # from the experts' weights to a loss per trial

_MAX_VALIDATION_TRIALS = 2000
_MIN_MEASURED, _MAX_MEASURED = 6, 128  # validation trials of a subject, for plausibility
_WEIGHT_RANGE = 1e-3, 1e3  # never 0, so that there is a best guess


def calibrate(model: Model, trials: Trials, with_paths: bool) -> None:
    """Give ``model`` its experts' weights, plausibility checks and, if asked, linear paths."""
    train, val = trials["train"], trials["val"]
    for name in dict.fromkeys(trial.layout.name for trial in train):
        own_train, own_val = ([t for t in part if t.layout.name == name] for part in (train, val))
        judged = _by_path(model, evenly_spaced(own_val, _MAX_VALIDATION_TRIALS, endpoint=True))
        chosen = _choose_settings(model, own_train, judged) if with_paths else {}
        fitted = {kind: _weigh_experts(model, groups) for kind, groups in judged.items()}
        for key in [key for key in model.transforms if key.layout == name]:
            if not (key in model.inherited and key in model.decoding_weights):
                weights = fitted.get(path_name(key)) or fitted[POOLED]
                model.decoding_weights[key], model.generation_weights[key] = weights
        _fit_plausibility(model, own_val)  # while the linear paths have not met these trials
        if with_paths:
            paths = _fit_paths(model, own_train + own_val, {*chosen.values()})
            for kind in (OWN, POOLED):
                if setting := chosen.get(kind) or chosen.get(POOLED):
                    _install(model, paths[setting], kind)


def _fit_plausibility(model: Model, val: Sequence[Trial]) -> None:
    for key, own in with_generic(val).items():
        if key in model.transforms and len(own) >= _MIN_MEASURED:
            known = model.vectors(model.words[key.layout])
            windows = read_windows(evenly_spaced(own, _MAX_MEASURED, endpoint=True))
            model.plausibility[key] = Plausibility.fit(model.ensemble(key), windows, known)


def _install(model: Model, paths: dict[Key, LinearMaps], kind: str) -> None:
    model.paths |= {key: path for key, path in paths.items() if path_name(key) == kind}


def _by_path(model: Model, trials: Sequence[Trial]) -> dict[str, Groups]:
    """Group trials by the path that they validate: each subject's own, and the pooled one."""
    judged: dict[str, Groups] = {}
    for key, own in with_generic(trials).items():
        if key in model.transforms:
            judged.setdefault(path_name(key), {})[key] = own
    return judged


def _fit_paths(
    model: Model, trials: Sequence[Trial], settings: Collection[Setting]
) -> dict[Setting, dict[Key, LinearMaps]]:
    words = sorted({trial.word for trial in trials})
    vectors = dict(zip(words, model.vectors(words), strict=True))
    fitted = model.transforms.keys() - model.inherited
    samples = {}
    for key, own in with_generic(trials).items():
        if key in fitted:
            own = evenly_spaced(own, MAX_TRIALS, endpoint=True)
            matrix = TrialMatrix.of(model.transforms[key].features, own)
            samples[key] = linear.Sample(matrix, [trial.word for trial in own], vectors)
    name = trials[0].layout.name
    earlier = {key: path.profile for key, path in model.paths.items() if key.layout == name}
    return linear.fit_paths(samples, earlier, settings)


def _choose_settings(
    model: Model, train: Sequence[Trial], judged: dict[str, Groups]
) -> dict[str, Setting]:
    """Give ``model`` the paths of the default setting, unless another is clearly better."""
    candidates, chosen = _fit_paths(model, train, SETTINGS), {}
    model.paths |= candidates[SETTINGS[0]]
    for kind, groups in judged.items():
        ranks = {}
        for setting, paths in candidates.items():
            _install(model, paths, kind)
            cosines, right = _cosines(model, groups, [kind])
            ranks[setting] = (cosines[..., 0] >= cosines[range(len(right)), right]).sum(axis=1)
        chosen[kind] = linear.best_setting(ranks)
        _install(model, candidates[chosen[kind]], kind)
    return chosen


def _cosines(model: Model, groups: Groups, names: Sequence[str]) -> tuple[Doubles, np.ndarray]:
    """Return ``(n_trials, n_words, n_experts)`` among the trials' words, and each one's word."""
    words, right = np.unique([t.word for own in groups.values() for t in own], return_inverse=True)
    vectors, cosines = model.vectors(words.tolist()), []
    for key, own in groups.items():
        experts = model.ensemble(key).experts
        pairs = [(experts[name], experts[name].embed_words(vectors).T) for name in names]
        for windows in map(read_windows, in_blocks(own)):
            cosines.append(np.dstack([e.embed_trials(windows) @ embedded for e, embedded in pairs]))
    return np.vstack(cosines, dtype=float), right


def _weigh_experts(model: Model, groups: Groups) -> tuple[Weights, Weights]:
    """Return the weights for decoding, and those for generation."""
    names = list(model.ensemble(key := next(iter(groups))).experts)
    decoding = _fit_weights(names, _cross_entropy(*_cosines(model, groups, names)))
    names = [name for name in names if name != NETWORK or model.for_subject(key).generators]
    return decoding, _fit_weights(names, _squared_error(model, groups, names)) if names else {}


def _cross_entropy(cosines: Doubles, right: np.ndarray) -> Losses:
    # As in Platt's scaling, n trials without a mistake justify no more than (n + 1) / (n + 2).
    doubt = 1 / (len(right) + 2)
    targets = (1 - doubt) * cosines[range(len(right)), right] + doubt * cosines.mean(axis=1)
    return lambda weights: special.logsumexp(cosines @ weights, axis=1) - targets @ weights


def _squared_error(model: Model, groups: Groups, names: Sequence[str]) -> Losses:
    products = []
    for key, own in groups.items():
        ensemble = model.ensemble(key)
        for block in in_blocks(own):
            vectors = model.vectors([trial.word for trial in block])
            expected = [ensemble.experts[name].deviations(vectors) for name in names]
            series = np.stack([ensemble.transform.deviations(read_windows(block)), *expected], 1)
            flat = series.reshape(len(block), 1 + len(names), -1)
            products.append(flat @ flat.mT / flat.shape[2])
    gram = np.vstack(products, dtype=float)
    return lambda weights: gram @ np.r_[-1, weights] @ np.r_[-1, weights]


def _fit_weights(names: Sequence[str], losses: Losses) -> Weights:
    """Minimise the mean loss.

    The network's epoch was chosen on the same trials, so it gets a weight only for a clear gain.
    """

    def fit(used: Sequence[str]) -> Doubles:
        bounds = [_WEIGHT_RANGE if name in used else (0, 0) for name in names]
        start = [float(name in used) for name in names]
        options = {"gtol": 1e-8, "ftol": 1e-12}
        best = optimize.minimize(lambda w: losses(w).mean(), start, bounds=bounds, options=options)
        return best.x

    weights = fit(names)
    if NETWORK in names and len(names) > 1:
        without = fit([name for name in names if name != NETWORK])
        weights = weights if linear.is_clear(losses(without) - losses(weights), 2) else without
    return {name: float(weight) for name, weight in zip(names, weights, strict=True) if weight}
