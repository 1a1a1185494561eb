"""The linear models as scikit-learn estimators, whose samples are trials."""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from neurolingua.common.linear.forward import (
    Array,
    PenaltySearch,
    in_context,
    lag_range,
    lagged,
    spans,
    sum_folds,
)
from neurolingua.common.linear.wiener import Settings
from neurolingua.common.statistics import Doubles, standardise
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.signals import ArraySignal
from neurolingua.shine.decoding.linear import LinearPath

Trials = Sequence[ArrayLike] | Doubles

_VAL_FRACTION = 0.2
_LAYOUT = (
    "Give a list of trials, each channels x times: [x] for one trial, epochs.get_data() for "
    "epochs, and transpose any that are times x channels."
)


class _TrialRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Maps trials of ``(n_rows, n_times)`` to trials of the same lengths."""

    sfreq: float
    penalty: Any

    def predict(self, X: Trials) -> Doubles | list[Doubles]:
        """Return trials shaped like those of ``y``: an array if ``X`` is one, and else a list."""
        check_is_fitted(self)
        trials = _read_trials("X", X, self.n_features_in_)
        outputs = [self._predict(trial).reshape(*self.output_shape_, -1) for trial in trials]
        return np.stack(outputs) if isinstance(X, np.ndarray) and X.ndim > 1 else outputs

    def score(self, X: Trials, y: Trials, sample_weight: Any = None) -> float:
        """Return Pearson r over time, averaged over rows and trials."""
        pairs = _read_pairs(self.predict(X), y, math.prod(self.output_shape_))
        r = [(standardise(output) * standardise(target)).mean() for output, target in pairs]
        return float(np.average(r, weights=sample_weight))

    def _start_fit(self, X: Trials, y: Trials) -> list[tuple[Doubles, Doubles]]:
        """Check the settings and the trials, and note their shapes."""
        is_banded = isinstance(self.penalty, Mapping) and hasattr(self, "groups")
        penalties = self.penalty.values() if is_banded else [self.penalty]
        for name, value in ("sfreq", self.sfreq), *(("penalty", each) for each in penalties):
            is_positive = isinstance(value, Real) and 0 < float(value) < math.inf
            if not is_positive and not (name == "penalty" and value is None):
                raise InputError(f"{name} must be one number above 0, got {value}.")
        pairs = _read_pairs(X, y)
        for name, trials in zip("Xy", zip(*pairs, strict=True), strict=True):
            if not any(np.ptp(row) for trial in trials for row in trial):
                raise InputError(f"{name} is constant over time, so nothing can be fitted.")
        self.n_features_in_, self.output_shape_ = len(pairs[0][0]), np.shape(next(iter(y)))[:-1]
        return pairs

    def _predict(self, trial: Doubles) -> Doubles:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.target_tags.multi_output = True
        return tags


class LinearDecoder(_TrialRegressor):
    """Reconstructs stimulus features from one listener's signal, by SHINE's linear path.

    ``X`` is trials of ``(n_chans, n_times)``, and ``y`` of ``(n_features, n_times)`` or
    ``(n_times,)``. Each trial is standardised alone, and nothing else is preprocessed.

    Parameters
    ----------
    sfreq : float
        The rate of both, in Hz.
    penalty : float or None
        Added to the covariance of the standardised signal. By default it is tuned, with the
        other settings, on the last fifth of the trials, which then join the fit. See ``penalty_``.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((5, 8, 640))
    >>> LinearDecoder(sfreq=64).fit(X, X[:, 0]).predict(X).shape
    (5, 640)
    """

    def __init__(self, sfreq: float, penalty: float | None = None) -> None:
        self.sfreq, self.penalty = sfreq, penalty

    def fit(self, X: Trials, y: Trials) -> Self:
        """Fit trials of signal to their features."""
        trials = self._start_fit(X, y)
        pairs: list[Any] = [(_scaled(signal), _scaled(features)) for signal, features in trials]
        if self.penalty:
            settings = Settings(log_penalty=math.log10(self.penalty), adaptation=0.0)
            self.path_ = LinearPath.fit({"": pairs}, {}, self.sfreq, settings=settings)
        else:
            if len(pairs) == 1:  # then the end of the trial validates
                cut = int((1 - _VAL_FRACTION) * (stop := pairs[0][0].n_times))
                pairs = [[s.crop(*span) for s in pairs[0]] for span in [(0, cut), (cut, stop)]]
            n_val = max(1, round(_VAL_FRACTION * len(pairs)))
            train, val = {"": pairs[:-n_val]}, {"": pairs[-n_val:]}
            self.path_ = LinearPath.fit(train, val, self.sfreq).refit(val, self.sfreq)
        self.penalty_ = 10 ** self.path_.everyone[1].log_penalty
        features = np.hstack([features for _, features in trials])
        self.mean_, self.scale_ = features.mean(1, keepdims=True), features.std(1, keepdims=True)
        return self

    def _predict(self, trial: Doubles) -> Doubles:
        output: Doubles = self.mean_ + self.scale_ * self.path_.predict(_scaled(trial), None)
        return output


class TRF(_TrialRegressor):
    """A temporal response function: ridge regression from lagged stimulus features to the signal.

    ``X`` is trials of ``(n_features, n_times)`` or ``(n_times,)``, and ``y`` of
    ``(n_chans, n_times)``. Neither is scaled. The penalty and the weights are in mTRFpy's units.
    Features are 0 outside a trial, so standardise those whose mean is far from 0, such as pitch.

    Parameters
    ----------
    sfreq : float
        The rate of both, in Hz.
    tmin, tmax : float
        The first and last lag, in seconds. At a positive lag the signal follows the stimulus.
    penalty : float, mapping from group to float, or None
        By default it is chosen by cross-validation over the trials, and kept in ``penalty_``.
    groups : sequence or None
        A label for each feature. Each group gets its own penalty (banded ridge).

    Attributes
    ----------
    coef_ : array, shape (n_chans, n_features, n_lags)
        The response per second: a prediction is the sum over lags, divided by ``sfreq``.
    intercept_ : array, shape (n_chans,)
    times_ : array, shape (n_lags,)
        The lags, in seconds.

    Examples
    --------
    >>> envelopes = np.random.default_rng(0).standard_normal((5, 640))
    >>> trf = TRF(sfreq=100, tmin=-0.1, tmax=0.4).fit(envelopes, np.roll(envelopes, 12, axis=1))
    >>> float(trf.times_[trf.coef_.argmax()])
    0.12
    """

    def __init__(
        self,
        sfreq: float,
        tmin: float,
        tmax: float,
        penalty: float | Mapping[Hashable, float] | None = None,
        groups: Sequence[Hashable] | None = None,
    ) -> None:
        self.sfreq, self.tmin, self.tmax = sfreq, tmin, tmax
        self.penalty, self.groups = penalty, groups

    def fit(self, X: Trials, y: Trials) -> Self:
        """Fit trials of features to their signal."""
        trials = self._start_fit(X, y)
        lengths = [signal.shape[1] for _, signal in trials]
        if not -(longest := max(lengths) / self.sfreq) < self.tmin <= self.tmax < longest:
            raise InputError(
                f"tmin and tmax must be in order, and within the {longest:g} s of a trial; "
                f"got {self.tmin} and {self.tmax}. They are in seconds."
            )
        labels = [None] * self.n_features_in_ if self.groups is None else list(self.groups)
        if len(labels) != self.n_features_in_:
            raise InputError(f"groups has {len(labels)} labels for {self.n_features_in_} features.")
        names, self.lags_ = [*dict.fromkeys(labels)], lag_range(self.tmin, self.tmax, self.sfreq)
        groups = np.repeat([names.index(label) for label in labels], len(self.lags_))
        if isinstance(self.penalty, Mapping) and {*self.penalty} != {*names}:
            raise InputError(f"penalty names {[*self.penalty]}, but the groups are {names}.")

        def read(trial: int, span: slice) -> tuple[Array, Array]:
            return in_context(trials[trial][0], span, self.lags_), trials[trial][1][:, span]

        total, folds = sum_folds(lengths, len(groups), read)
        unit = len(trials) * self.sfreq  # mTRFpy averages over trials, and scales by the rate
        if (given := self.penalty) is None:
            search = PenaltySearch([(total - f, f) for f in folds], groups, by_r=len(names) == 1)
            penalties = search.best() / unit
        else:
            penalties = np.array([given[n] if isinstance(given, Mapping) else given for n in names])
        weights, each = total.solve(unit * penalties[groups]), penalties.tolist()
        self.coef_ = self.sfreq * weights[:-1].T.reshape(-1, self.n_features_in_, len(self.lags_))
        self.penalty_ = each[0] if self.groups is None else dict(zip(names, each, strict=True))
        self.intercept_, self.times_ = weights[-1], np.array(self.lags_) / self.sfreq
        return self

    def _predict(self, trial: Doubles) -> Doubles:
        weights = np.c_[self.coef_.reshape(len(self.coef_), -1) / self.sfreq, self.intercept_]
        parts = (in_context(trial, s, self.lags_) for s in spans(trial.shape[1], weights.shape[1]))
        return np.hstack([weights @ lagged(context, len(self.lags_)) for context in parts])


def _scaled(trial: Doubles) -> ArraySignal:
    return ArraySignal(standardise(trial).astype(np.float32))


def _read_trials(name: str, trials: Trials, n_rows: int | None = None) -> list[Doubles]:
    """Return each trial as ``(n_rows, n_times)``; by default with as many rows as the first."""
    arrays = [np.asarray(trial) for trial in trials] if np.iterable(trials) else []
    if not arrays or any(a.ndim not in (1, 2) or a.dtype.kind not in "biuf" for a in arrays):
        raise InputError(f"{name} does not hold trials of real numbers. {_LAYOUT}")
    arrays = [array.T if array.shape[1:] == (1,) else array for array in arrays]  # a lone column
    arrays = [np.atleast_2d(array).astype(float, copy=False) for array in arrays]
    for index, array in enumerate(arrays):
        if len(array) != (expected := n_rows or len(arrays[0])) or array.shape[1] < 2:
            raise InputError(
                f"Trial {index} of {name} has shape {array.shape}, "
                f"not {expected} rows of several samples. {_LAYOUT}"
            )
        if not np.isfinite(array).all():
            raise InputError(f"Trial {index} of {name} holds NaN or infinity. Fill or cut them.")
    return arrays


def _read_pairs(
    X: Trials, y: Trials, n_outputs: int | None = None
) -> list[tuple[Doubles, Doubles]]:
    inputs, targets = _read_trials("X", X), _read_trials("y", y, n_outputs)
    if len(inputs) != len(targets):
        raise InputError(f"X has {len(inputs)} trials, and y has {len(targets)}. {_LAYOUT}")
    for index, (a, b) in enumerate(zip(inputs, targets, strict=True)):
        if a.shape[1] != b.shape[1] or (not n_outputs and len(a) == len(b) > a.shape[1]):
            raise InputError(
                f"Trial {index} has shape {a.shape} in X and {b.shape} in y, "
                f"which must end in the same number of samples. {_LAYOUT}"
            )
    return list(zip(inputs, targets, strict=True))
