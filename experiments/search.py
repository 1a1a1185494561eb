"""Search for settings with Optuna: ``python -m experiments.search FILE --out DIR``.

Trials stop before the test, so there is no test score for the search, or its user, to see.
"""

import logging
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from experiments.command import choose_launcher, make_parser, run
from experiments.jobs import Job, Launcher, check_same, run_all
from experiments.tables import Grid, as_options
from neurolingua.common.storage.run_folder import MONITOR
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.tables import write_table

logger = logging.getLogger("neurolingua.experiments")

Space = dict[str, BaseDistribution]

_MAX_FAILURES = 5  # in a row; they then come from the data or the options, not from the draws
_OF_THE_SPLIT = ("split", "val_fraction", "test_fraction", "test_subjects", "folds", "fold")


def read_space(path: Path, written: dict[str, Any]) -> Space:
    """Read each option's list of choices, or its range."""
    if not written:
        raise InputError(f"{path} needs 'space:', with the options to search.")
    space: Space = {}
    for key, values in written.items():
        if key.removeprefix("data.") in _OF_THE_SPLIT:
            raise InputError(f"{path}: with another {key}, a trial could validate on test data.")
        try:
            if isinstance(values, list):
                space[key] = CategoricalDistribution(values)
            elif all(type(values[end]) is int for end in ("low", "high")):
                space[key] = IntDistribution(**values)
            else:  # YAML reads 1e-4 as text
                ends = {end: float(values[end]) for end in ("low", "high")}
                space[key] = FloatDistribution(**values | ends)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: give {key} a list, or a range such as {{low: 0.1, high: 1, log: true}}."
            ) from error
    return space


class Search:
    """A study that is kept in ``study.log``, beside its trials' runs.

    Parameters
    ----------
    base : Job
        The run that the trials vary.
    space : dict of str to BaseDistribution
    stage : str or None
        The later stage whose validation counts, in place of the first.
    """

    def __init__(self, base: Job, space: Space, stage: str | None) -> None:
        self.base, self.space, self.stage = base, space, stage
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        base.out.mkdir(parents=True, exist_ok=True)
        self.study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(base.out / "study.log"))),
            study_name="search",
            direction="maximize",
            load_if_exists=True,
        )
        recipe = [*base.recipe, f"stage={stage}", f"seed={base.seed}", *map(str, space.items())]
        check_same(base.out, self.study.user_attrs.get("recipe", recipe), recipe)
        self.study.set_user_attr("recipe", recipe)
        # With one seed throughout, a continued search would draw its first trials again.
        self.study.sampler = optuna.samplers.TPESampler(seed=len(self.study.trials))

    def job(self, trial: optuna.trial.FrozenTrial | optuna.Trial) -> Job:
        """Return the run of ``trial``."""
        options = [*self.base.options, *as_options(trial.params), "--skip_test"]
        return replace(self.base, row=f"trial-{trial.number}", options=options)

    def advance(self, n_trials: int, n_parallel: int, launch: Launcher) -> None:
        """Resume the trials that were cut off, and add others until ``n_trials`` have a score."""
        n_failures = 0
        while (n_missing := n_trials - len(self._trials(TrialState.COMPLETE))) > 0:
            trials = self._trials(TrialState.RUNNING) or [
                self.study.ask(self.space) for _ in range(min(n_parallel, n_missing))
            ]
            jobs = [self.job(trial) for trial in trials]
            for job in jobs:
                job.prepare()
            for trial, job, failure in zip(trials, jobs, launch(jobs), strict=True):
                if failure:
                    logger.warning("%s failed with %s", job.name, failure)
                    self.study.tell(trial.number, state=TrialState.FAIL)
                else:
                    self.study.tell(trial.number, score := self._score(job))
                    logger.info("%s: %s %.4f with %s", job.row, MONITOR, score, trial.params)
                n_failures = n_failures + 1 if failure else 0
            write_table(self.base.out / "trials.csv", self._table())
            if n_failures >= _MAX_FAILURES:
                raise InputError(f"{n_failures} trials in a row failed. See {jobs[-1].log}.")

    def _trials(self, state: TrialState) -> list[Any]:
        return self.study.get_trials(states=[state])

    def _score(self, job: Job) -> float:
        history = (job.run.stage(self.stage) if self.stage else job.run).history
        if not history.exists() or not len(scores := pd.read_csv(history)[MONITOR]):
            raise InputError(
                f"{history} holds no validation. Name a 'stage:' that trains and, if the data has "
                "folds, one --data.fold."
            )
        return float(scores.max())

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"trial": trial.number, "state": trial.state.name, MONITOR: trial.value, **trial.params}
            for trial in self.study.trials
        )


def search(arguments: Sequence[str]) -> int:
    """Run the search that ``arguments`` name, and return the exit status."""
    parser = make_parser("search", "Search the settings of a grid's last row, by validation alone.")
    parser.add_argument("--trials", type=int, help="this many in place of the file's")
    parser.add_argument("--parallel", type=int, default=1, help="trials to submit at a time")
    args, extra = parser.parse_known_args(arguments)
    table, out = Grid.read(args.file, args.small), args.out.expanduser().resolve()
    n_trials = table.form.get("trials", 50) if args.trials is None else args.trials
    if min(n_trials, args.parallel) < 1:
        parser.error("The numbers of trials must be at least 1.")
    space = read_space(args.file, table.form.get("space", {}))
    *origins, base = table.jobs(out, list(table.rows)[-1:], table.seeds[:1], extra)
    launch, study = choose_launcher(args, out), Search(base, space, table.form.get("stage"))
    for job in origins:
        job.prepare()
    if run_all(origins, launch):
        return 1
    study.advance(n_trials, args.parallel, launch)
    best = study.study.best_trial
    command = shlex.join([table.package, "fit", "--out", str(study.job(best).run.path), "--resume"])
    print(f"Best: trial-{best.number}, with {MONITOR} {best.value:.4f}")
    print(shlex.join(as_options(best.params)), f"To test it: {command}", sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(run(search))
