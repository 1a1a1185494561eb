"""Calibration: fitting the linear paths, and the weights that turn cosines into probabilities.

Every choice is made on validation trials and, where those are few, on folds of the training trials
as well. It departs from the simpler option only for a clear gain. The linear paths are then fitted
once more, to the validation trials too.

The network gets a weight only if it helps by two standard errors. With under 200 validation trials
it must help by three, and the linear paths keep at least half of their weight.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from neurolingua.benji.data.matrices import TrialMatrix
from neurolingua.benji.data.subject_transform import MAX_TRIALS, with_generic
from neurolingua.benji.data.trials import Key, Trial, Trials, by_key, in_blocks, read_windows
from neurolingua.benji.decoding import linear
from neurolingua.benji.decoding.experts import NETWORK, OWN, POOLED, Weights, path_name
from neurolingua.benji.decoding.linear import SETTINGS, LinearMaps, Setting
from neurolingua.benji.decoding.model import Model
from neurolingua.benji.decoding.plausibility import Plausibility
from neurolingua.benji.training.context import occurrence_vectors
from neurolingua.common.statistics import Doubles
from neurolingua.neurodata import Cache
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

Groups = dict[Key, list[Trial]]
Losses = Callable[[Doubles], Doubles]  # from the experts' weights to a loss per trial
Cosines = tuple[Doubles, np.ndarray]  # (n_trials, n_words, n_experts), and each trial's word
Tried = dict[str, dict[Setting, Cosines]]  # of the linear paths, by the path that is judged

_MAX_VALIDATION_TRIALS = 2000
_FEW_TRIALS, _N_FOLDS = 200, 4  # with fewer in validation, the training trials are cross-validated
_MIN_MEASURED, _MAX_MEASURED = 6, 128  # validation trials of a subject, for plausibility
_WEIGHT_RANGE = 1e-3, 1e3  # never 0, so that there is a best guess


def calibrate(model: Model, trials: Trials, with_paths: bool, cache: Cache) -> None:
    """Give ``model`` its experts' weights, plausibility checks and, if asked, linear paths."""
    train, val = trials["train"], trials["val"]
    words = sorted({trial.word for trial in train + val})
    vectors = dict(zip(words, model.vectors(words), strict=True))
    vectors |= occurrence_vectors(train + val, model, cache)
    for name in dict.fromkeys(trial.layout.name for trial in train):
        own_train, own_val = ([t for t in part if t.layout.name == name] for part in (train, val))
        judged = _by_path(model, evenly_spaced(own_val, _MAX_VALIDATION_TRIALS, endpoint=True))
        chosen, folds = dict[str, Setting](), list[Tried]()
        if with_paths:
            folds = [_try(model, vectors, *fold)[0] for fold in _folds(model, own_train, own_val)]
            tried, paths = _try(model, vectors, own_train, judged)
            model.paths |= paths[SETTINGS[0]]
            for kind in judged:
                chosen[kind] = _best_setting([own[kind] for own in (*folds, tried)])
                _install(model, paths[chosen[kind]], kind)
        fitted = {
            kind: _weigh_experts(model, groups, [_as_chosen(own, kind, chosen) for own in folds])
            for kind, groups in judged.items()
        }
        for key in [key for key in model.transforms if key.layout == name]:
            if not (key in model.inherited and key in model.decoding_weights):
                weights = fitted.get(path_name(key)) or fitted[POOLED]
                model.decoding_weights[key], model.generation_weights[key] = weights
        _fit_plausibility(model, own_val)  # while the linear paths have not met these trials
        if with_paths:
            paths = _fit_paths(model, vectors, own_train + own_val, {*chosen.values()})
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
    model: Model, vectors: dict[str, Floats], trials: Sequence[Trial], settings: Collection[Setting]
) -> dict[Setting, dict[Key, LinearMaps]]:
    fitted = model.transforms.keys() - model.inherited
    samples = {}
    for key, own in with_generic(trials).items():
        if key in fitted:
            own = evenly_spaced(own, MAX_TRIALS, endpoint=True)
            matrix = TrialMatrix.of(model.transforms[key].features, own)
            words, occurrences = [t.word for t in own], [t.occurrence for t in own]
            samples[key] = linear.Sample(matrix, words, vectors, occurrences)
    name = trials[0].layout.name
    earlier = {key: path.profile for key, path in model.paths.items() if key.layout == name}
    return linear.fit_paths(samples, earlier, settings)


def _folds(
    model: Model, train: list[Trial], val: list[Trial]
) -> Iterator[tuple[list[Trial], dict[str, Groups]]]:
    """Yield trials to fit and to judge. Like ``val``, a fold holds out words, or a span of time."""
    if len(val) >= _FEW_TRIALS:
        return
    places = {t: at / len(own) for own in by_key(train).values() for at, t in enumerate(own)}
    words = dict.fromkeys(trial.word for trial in train)
    if 2 * sum(trial.word not in words for trial in val) > len(val):
        of_word = {word: at / len(words) for at, word in enumerate(words)}
        places = {trial: of_word[trial.word] for trial in train}
    for fold in range(_N_FOLDS):
        held = [trial for trial in train if int(_N_FOLDS * places[trial]) == fold]
        rest = [trial for trial in train if int(_N_FOLDS * places[trial]) != fold]
        fitted = by_key(rest)
        parts = held, *(fitted.get(key, []) for key in by_key(train))
        if all(len({trial.word for trial in part}) > 1 for part in parts):
            yield rest + val, _by_path(model, evenly_spaced(held, _FEW_TRIALS * _N_FOLDS))


def _try(
    model: Model, vectors: dict[str, Floats], train: Sequence[Trial], judged: dict[str, Groups]
) -> tuple[Tried, dict[Setting, dict[Key, LinearMaps]]]:
    """Fit the paths at every setting, and apply them to the ``judged`` trials."""
    candidates = _fit_paths(model, vectors, train, SETTINGS)
    tried: Tried = {kind: {} for kind in judged}
    for setting, paths in candidates.items():
        fitted = replace(model, paths=model.paths | paths)
        for kind, groups in judged.items():
            names = [n for n in fitted.ensemble(next(iter(groups))).experts if n != NETWORK]
            tried[kind][setting] = _cosines(fitted, groups, names)
    return tried, candidates


def _best_setting(folds: Sequence[dict[Setting, Cosines]]) -> Setting:
    def errors(cosines: Doubles, right: np.ndarray) -> Doubles:
        return (cosines[..., 0] >= cosines[range(len(right)), right, :1]).mean(axis=1)

    return linear.best_setting({s: np.hstack([errors(*own[s]) for own in folds]) for s in SETTINGS})


def _as_chosen(tried: Tried, kind: str, chosen: dict[str, Setting]) -> Cosines:
    """Take the cosines of a subject's own path and of the pooled one, each at its setting."""
    cosines, right = tried[kind][chosen[kind]]
    pooled, _ = tried[kind][chosen.get(POOLED, chosen[kind])]
    return np.dstack([cosines[..., :1], pooled[..., 1:]]), right


def _cosines(model: Model, groups: Groups, names: Sequence[str]) -> Cosines:
    """Return ``(n_trials, n_words, n_experts)`` among the trials' words, and each one's word."""
    words, right = np.unique([t.word for own in groups.values() for t in own], return_inverse=True)
    vectors, cosines = model.vectors(words.tolist()), []
    for key, own in groups.items():
        experts = model.ensemble(key).experts
        pairs = [(experts[name], experts[name].embed_words(vectors).T) for name in names]
        for windows in map(read_windows, in_blocks(own)):
            cosines.append(np.dstack([e.embed_trials(windows) @ embedded for e, embedded in pairs]))
    return np.vstack(cosines, dtype=float), right


def _weigh_experts(model: Model, groups: Groups, folds: list[Cosines]) -> tuple[Weights, Weights]:
    """Return the weights for decoding, and those for generation."""
    names = list(model.ensemble(key := next(iter(groups))).experts)
    cosines, right = _cosines(model, groups, names)
    if folds:
        folds = [*folds, (cosines[..., 1:], right)]
        decoding = _fit_weights(names[1:], _cross_entropy(folds))
        decoding = _with_network(decoding, _cross_entropy([(cosines, right)]))
    else:
        decoding = _fit_weights(names, _cross_entropy([(cosines, right)]))
    names = [name for name in names if name != NETWORK or model.for_subject(key).generators]
    return decoding, _fit_weights(names, _squared_error(model, groups, names)) if names else {}


def _with_network(paths: Weights, losses: Losses) -> Weights:
    """Add the network to cross-validated ``paths``, if a few trials leave no doubt that it helps.

    Those trials cannot take more than half of a path's weight.
    """
    bounds = [(weight / 2, weight) for weight in paths.values()]
    without, best = (_minimise(losses, [own, *bounds]) for own in ((0, 0), _WEIGHT_RANGE))
    if linear.is_clear(losses(without) - losses(best), 3):
        return dict(zip([NETWORK, *paths], best.tolist(), strict=True))
    return paths


def _cross_entropy(folds: Sequence[Cosines]) -> Losses:
    # As in Platt's scaling, n trials without a mistake justify no more than (n + 1) / (n + 2).
    doubt = 1 / (sum(len(right) for _, right in folds) + 2)
    targets = np.vstack(
        [(1 - doubt) * x[range(len(y)), y] + doubt * x.mean(axis=1) for x, y in folds]
    )
    return lambda w: np.hstack([special.logsumexp(x @ w, axis=1) for x, _ in folds]) - targets @ w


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


def _minimise(losses: Losses, bounds: Sequence[tuple[float, float]]) -> Doubles:
    start, options = np.clip(1.0, *np.transpose(bounds)), {"gtol": 1e-8, "ftol": 1e-12}
    return optimize.minimize(lambda w: losses(w).mean(), start, bounds=bounds, options=options).x


def _fit_weights(names: Sequence[str], losses: Losses) -> Weights:
    """Minimise the mean loss.

    The network's epoch was chosen on the same trials, so it gets a weight only for a clear gain.
    """

    def fit(used: Sequence[str]) -> Doubles:
        return _minimise(losses, [_WEIGHT_RANGE if name in used else (0, 0) for name in names])

    weights = fit(names)
    if NETWORK in names and len(names) > 1:
        without = fit([name for name in names if name != NETWORK])
        weights = weights if linear.is_clear(losses(without) - losses(weights), 2) else without
    return {name: float(weight) for name, weight in zip(names, weights, strict=True) if weight}
