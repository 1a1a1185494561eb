"""A fit and a test of any system, from parsed settings to a result.

All processes train and predict. Only the first calibrates, evaluates, writes and gets the result.
"""

import json
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from neurolingua.common.cli.settings import RunSettings
from neurolingua.common.cli.system import AnySystem
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.evaluation.report.methods import write_methods
from neurolingua.common.storage.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from neurolingua.common.storage.configs import read_config
from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.common.storage.run_folder import RunFolder, write_text
from neurolingua.common.training.callbacks import RunKeeper
from neurolingua.common.training.datamodule import RecordingDataModule
from neurolingua.common.training.hardware import is_first_process
from neurolingua.common.training.processes import idle_cores, join, once, together
from neurolingua.common.training.stages import Stages
from neurolingua.common.training.tracking import log_results, wandb_loggers
from neurolingua.neurodata.diagnostics.latency import find_crosstalk, find_misalignment
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.tables import write_table
from neurolingua.neurodata.splitting.splits import Split, seconds

logger = logging.getLogger(__name__)


class Pretrained(NamedTuple):
    """The run that ``--from`` names."""

    checkpoint: Checkpoint
    known: KnownStimuli


class Fold(NamedTuple):
    """One model's folder, data and, once tested, predictions. A plain run has one, unnumbered."""

    number: int | None
    run: RunFolder
    data: RecordingDataModule
    predictions: Any = None


class Result(NamedTuple):
    """The findings of a run, and the folds that they come from."""

    run: RunFolder
    folds: Sequence[Fold]
    findings: Findings


@together()
def fit(system: AnySystem, settings: RunSettings) -> Result | None:
    """Prepare the data of every fold, fit each of them, and score them together."""
    config, run = settings.config, RunFolder(settings.config.out)
    # This refuses the Trainer's settings before any download.
    trainer = settings.stages(run).trainers.for_training(run.path, [RunKeeper(run, None)])
    join(trainer, may_start=False)  # a launcher's processes must hear if the first one gives up
    if is_first_process():
        run.check_free(config.resume)
    system, settings = system.specialise(settings)
    pretrained = _read_pretrained(settings)
    folds = _prepare(settings, run, pretrained)  # all are checked before anything is written
    with run.claim(config.resume) if is_first_process() else nullcontext():
        if is_first_process():
            write_text(run.config, settings.dump(config.data.fold))
        join(trainer)
        if folds[0].run is run:
            return _fit_fold(system, settings, folds[0], pretrained)
        tested = []
        for fold in folds:
            if fold.run.is_finished:  # the joint scores need its predictions
                tested += _predict(system, fold, settings.stages(fold.run))
            elif result := _fit_fold(system, settings, fold, pretrained):
                tested += result.folds
        if len(tested) < len(folds):
            return None
        result = _judge(system, run, tested)
        _write_report(system, result)
        _write_scores(result)
    return result


def _fit_fold(
    system: AnySystem, settings: RunSettings, fold: Fold, pretrained: Pretrained | None
) -> Result | None:
    """Build, train, calibrate, evaluate and write one model."""
    config, run, data = settings.config, fold.run, fold.data
    top, dumped = RunFolder(config.out), settings.dump(fold.number)
    has_report = run.path == top.path  # folds share one
    if is_first_process():
        run.path.mkdir(exist_ok=True)
        write_text(run.config, dumped)
    minutes, kind = seconds(data.split.train) / 60, "simulated data" if data.simulated else "data"
    doing = "Training on" if fold.number is None else f"Fold {fold.number}: Training on"
    logger.info("%s %.1f min of %s, holding out %s.", doing, minutes, kind, data.split.held_out)
    _warn_of_shared_stimulus(data.split)

    with wandb_loggers(config.wandb, top, run, yaml.safe_load(dumped), data.simulated) as loggers:
        stages = settings.stages(run, loggers)
        module, _ = settings.build(fold.number)
        if pretrained:
            module.start_from(deepcopy(pretrained.checkpoint))  # a network may keep its tensors
        module.build(data)

        best = system.train(module, data, stages)
        once(lambda: write_checkpoint(run.model, system.calibrate(best, module, data, stages)))
        best = {}  # its memory is needed
        if config.skip_test:
            logger.info("Trained, and not tested. To test it, run fit with --resume alone.")
            return None

        if not (tested := _predict(system, fold, stages, fits_baseline=True)):
            return None
        result, predictions = _judge(system, run, tested, has_report), tested[0].predictions

        system.save(predictions, data, run)
        KnownStimuli.save(run.stimuli, data.split, pretrained.known if pretrained else None)
        if has_report:
            _write_report(system, result)
        _write_scores(result)
        for tracker in module.trainer.loggers:
            tracker.log_metrics(result.findings.metrics(), module.trainer.global_step)
            tracker.save()
        for tracker in loggers:
            sections = system.illustrate_scores(result.findings) + system.illustrate([predictions])
            log_results(tracker, run, result.findings, sections)
    return result


@together()
def test(system: AnySystem, settings: RunSettings) -> Result | None:
    """Score a finished run, writing nothing."""
    system, settings = system.specialise(settings)
    run, stored, asked = RunFolder(settings.config.run), settings.stored.data, settings.config.data
    folders = _fold_folders(run, stored.folds, stored.fold)
    if asked.fold is not None:
        if asked.fold not in folders:
            raise InputError(f"{settings.config.run} has no fold {asked.fold}.")
        folders = {asked.fold: folders[asked.fold]}
    is_own_data = not settings.has_changed("data.source", "data.reader", "data.subjects")
    tested = []
    for number, folder in folders.items():
        checkpoint = read_checkpoint(folder.path, settings.package)
        _, data = settings.build(number)
        data.setup_for_model(checkpoint, KnownStimuli.load(folder.stimuli), is_own_data)
        logger.info("Testing on %s.", data.split.held_out)
        _warn_of_shared_stimulus(data.split)
        tested += _predict(system, Fold(number, folder, data), settings.stages(folder))
    return _judge(system, run, tested) if tested else None


def _read_pretrained(settings: RunSettings) -> Pretrained | None:
    if (path := settings.config["from"]) is None:
        return None
    checkpoint = read_checkpoint(path, settings.package)
    return Pretrained(checkpoint, KnownStimuli.load(RunFolder(path).stimuli))


def _prepare(settings: RunSettings, run: RunFolder, pretrained: Pretrained | None) -> list[Fold]:
    """Load, split and check the data of each fold."""
    asked, folds = settings.config.data, list[Fold]()
    _, data = settings.build(0 if asked.folds else None)
    asked.folds = asked.folds or data.count_marked_folds()
    for number, folder in _fold_folders(run, asked.folds, asked.fold).items():
        _, data = settings.build(number)
        data.is_checked = bool(folds)
        if pretrained:
            data.setup_for_tuning(*pretrained)
        data.setup("fit")
        folds.append(fold := Fold(number, folder, data))
        if number is not None and folder.is_finished:
            _check_same_test(settings, fold)
    return folds


def _check_same_test(settings: RunSettings, fold: Fold) -> None:
    """Refuse to score a finished fold again on a split whose test part it may have learnt."""
    _, stored = settings.build(fold.number)
    checkpoint = read_checkpoint(fold.run.path, settings.package)
    stored.setup_for_model(checkpoint, KnownStimuli.load(fold.run.stimuli), is_own_data=True)
    if [*map(str, stored.split.test)] != [*map(str, fold.data.split.test)]:
        raise InputError(f"The data or its split has changed since {fold.run.path}. Start anew.")


def _fold_folders(
    run: RunFolder, n_folds: int | None, only: int | None
) -> dict[int | None, RunFolder]:
    if n_folds and only is None:
        return {number: run.fold(number) for number in range(n_folds)}
    return {only: run}


def _predict(
    system: AnySystem, fold: Fold, stages: Stages, fits_baseline: bool = False
) -> list[Fold]:
    """Apply the stored model to the test part. The list is empty in all but the first process."""
    outputs = system.predict(fold.data, fold.run, stages)
    if not is_first_process():
        return []
    with idle_cores():
        if fits_baseline:
            logger.info("Fitting the ridge baseline and the nulls.")
            system.fit_baseline(fold.data, fold.run)
        return [fold._replace(predictions=system.collect(outputs, fold.data, fold.run))]


@idle_cores()
def _judge(system: AnySystem, run: RunFolder, folds: Sequence[Fold], hints: bool = True) -> Result:
    """Score the folds together. Check a success for crosstalk, and a failure for misalignment."""
    findings = system.assess({fold.number or 0: fold.predictions for fold in folds})
    segments, is_significant = folds[0].data.design, findings.evidence[0].is_significant
    if is_significant and system.has_neural_delay:
        findings = replace(findings, artefact=find_crosstalk(segments))
    elif hints and not is_significant and not findings.confound:
        findings = replace(findings, hint=find_misalignment(segments))
    return Result(run, folds, findings)


def _write_report(system: AnySystem, result: Result) -> None:
    from neurolingua.common.evaluation.report import page  # matplotlib is slow to import

    _, folders, data, predictions = zip(*result.folds, strict=True)
    run, splits = result.run, [own.split for own in data]
    system.save_joint(predictions, run)
    config, findings = read_config(run.config), result.findings
    title = system.name_model(config["model"])
    model = system.describe(config | {"out": folders[0].path}, data[0])
    sections = system.illustrate_scores(findings) + system.illustrate(predictions)
    methods = write_methods(config, data[0].preprocessing, splits, model, findings)
    page.write_report(title, run, folders, splits, findings, sections, methods)


def _write_scores(result: Result) -> None:
    """Write the scores, which mark the run as finished."""
    write_table(result.run.scores, result.findings.scores())
    write_text(result.run.metrics, json.dumps(result.findings.metrics(), indent=2) + "\n")


def _warn_of_shared_stimulus(split: Split) -> None:
    if split.shared_stimulus:
        logger.warning("Warning: %s, which inflates the scores.", split.shared_stimulus)
