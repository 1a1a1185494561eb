"""The commands ``demo``, ``fit`` and ``test``, for any system."""

import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch.distributed
import yaml
from jsonargparse import Namespace
from lightning.fabric.utilities.warnings import PossibleUserWarning

from neurolingua.common.cli.options import Options
from neurolingua.common.evaluation.findings import Findings
from neurolingua.common.storage.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from neurolingua.common.storage.configs import read_config
from neurolingua.common.storage.known_stimuli import KnownStimuli
from neurolingua.common.storage.run_folder import RunFolder, write_text
from neurolingua.common.training.callbacks import RunKeeper
from neurolingua.common.training.datamodule import RecordingDataModule
from neurolingua.common.training.hardware import is_first_process
from neurolingua.common.training.stages import Stages
from neurolingua.common.training.tracking import log_results, wandb_loggers
from neurolingua.neurodata.diagnostics.latency import find_crosstalk, find_misalignment
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.console import show_notes, stdout_to_stderr
from neurolingua.neurodata.io.tables import write_table
from neurolingua.neurodata.splitting.splits import Split

if TYPE_CHECKING:
    from neurolingua.common.cli.system import System

logger = logging.getLogger(__name__)

AnySystem: TypeAlias = "System[Any, Any]"
Origin = tuple[Checkpoint, KnownStimuli]


class Tested(NamedTuple):
    """One model's predictions, with its data and its folder."""

    predictions: Any
    data: RecordingDataModule
    run: RunFolder


def fit(system: AnySystem, arguments: Sequence[str], verb: str = "fit") -> None:
    """Train, test the best checkpoint and write the run folder; with folds, for each."""
    _quieten_lightning()
    options = Options(system, verb, arguments)
    config, run = options.config, RunFolder(options.config.out)
    if is_writer := is_first_process():
        run.check_free(config.resume)
    with stdout_to_stderr():
        # Every fold is checked before anything is written or trained.
        origin = _read_origin(options)
        folds = _plan_folds(options, run)
        data = {index: _prepare(options, index, origin) for index in folds}
        with run.claim(config.resume) if is_writer else nullcontext():
            if is_writer:
                write_text(run.config, options.dump(config.data.fold))
            tests, findings = dict[int, Tested](), None
            for index, fold in folds.items():
                if fold.is_finished:  # the joint scores need its predictions
                    tests |= _apply(system, data[index], Stages(options, fold), index)
                    continue
                tested, findings = _fit_fold(system, options, index, data[index], fold, origin)
                tests |= tested
            if len(tests) == len(folds) > 1:
                findings = _judge(system, tests)
                _write_report(system, run, tests, findings)
                _write_scores(run, findings)
    if findings:
        _print(findings, config.json)
        logger.info("Report: %s", run.report)


def test(system: AnySystem, arguments: Sequence[str]) -> None:
    """Score a finished run, writing nothing."""
    _quieten_lightning()
    options, tests = Options(system, "test", arguments), dict[int, Tested]()
    with stdout_to_stderr():
        for index, run in _tested_folds(options).items():
            checkpoint = read_checkpoint(run.path, options.package)
            _, data = options.build(index)
            data.setup_for_model(checkpoint, KnownStimuli.load(run.stimuli), options.is_own_data)
            logger.info("Testing on %s.", data.split.held_out)
            _warn_of_shared_stimulus(data.split)
            tests |= _apply(system, data, Stages(options, run), index)
    if tests:
        _print(_judge(system, tests), options.config.json)


def _plan_folds(options: Options, run: RunFolder) -> dict[int | None, RunFolder]:
    """Check the Trainer's settings before any download, and then look for the data's own folds."""
    settings, (_, data) = (
        options.config.data,
        options.build(0 if options.config.data.folds else None),
    )
    options.build_trainer([RunKeeper(run, None)])
    settings.folds = settings.folds or data.count_marked_folds()
    return _folds(run, settings)


def _folds(run: RunFolder, data: Namespace) -> dict[int | None, RunFolder]:
    """Return the folder of each fold to run, by its index."""
    if data.folds and data.fold is None:
        return {index: run.fold(index) for index in range(data.folds)}
    return {data.fold: run}


def _tested_folds(options: Options) -> dict[int | None, RunFolder]:
    folds, asked = (
        _folds(RunFolder(options.config.run), options.stored.data),
        options.config.data.fold,
    )
    if asked is not None and asked not in folds:
        raise InputError(f"{options.config.run} has no fold {asked}.")
    return folds if asked is None else {asked: folds[asked]}


def _prepare(options: Options, index: int | None, origin: Origin | None) -> RecordingDataModule:
    data: RecordingDataModule = options.build(index)[1]
    if origin:
        data.setup_for_tuning(*origin)
    data.setup("fit")
    return data


def _read_origin(options: Options) -> Origin | None:
    """Read the run that ``--from`` names, if any."""
    if (path := options.config["from"]) is None:
        return None
    return read_checkpoint(path, options.package), KnownStimuli.load(RunFolder(path).stimuli)


def _fit_fold(
    system: AnySystem,
    options: Options,
    index: int | None,
    data: RecordingDataModule,
    run: RunFolder,
    origin: Origin | None,
) -> tuple[dict[int, Tested], Findings | None]:
    """Train and test one model. Only the first process gets its test and the findings."""
    config, split, settings = options.config, data.split, options.dump(index)
    module, _ = options.build(index)
    if origin:
        module.start_from(deepcopy(origin[0]))  # a network may take its tensors as they are
    if is_first_process():
        run.path.mkdir(exist_ok=True)
        write_text(run.config, settings)
    minutes = sum(segment.duration for segment in split.train) / 60
    kind = "simulated data" if data.simulated else "data"
    logger.info("Training on %.1f min of %s, holding out %s.", minutes, kind, split.held_out)
    _warn_of_shared_stimulus(split)

    tracking = wandb_loggers(
        config.wandb,
        RunFolder(config.out),
        run,
        yaml.safe_load(settings),
        data.simulated,
    )
    with tracking as loggers:
        stages = Stages(options, run, loggers)
        module.build(data)
        checkpoint = system.train(module, data, stages)
        checkpoint = system.calibrate(checkpoint, module, data, stages)
        if is_first_process():
            write_checkpoint(run.model, checkpoint)
        del checkpoint
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # model.ckpt is written
        if config.skip_test:
            logger.info("Trained, and not tested. To test it, run fit with --resume alone.")
            return {}, None
        tests = _apply(system, data, stages, index, fits_baseline=True)
        if not tests:
            return {}, None
        system.save(predictions := tests[index or 0].predictions, data, run)
        KnownStimuli.save(run.stimuli, split, origin and origin[1])
        findings = _judge(system, tests)
        if run.path == RunFolder(config.out).path:  # folds share one report
            _write_report(system, run, tests, findings)
        _write_scores(run, findings)
        for tracker in module.trainer.loggers:
            tracker.log_metrics(findings.metrics(), module.trainer.global_step)
            tracker.save()
        for tracker in loggers:
            log_results(tracker, run, findings, system.illustrate([predictions]))
    return tests, findings


def _apply(
    system: AnySystem,
    data: RecordingDataModule,
    stages: Stages,
    index: int | None,
    fits_baseline: bool = False,
) -> dict[int, Tested]:
    """Run the stored model over the test part. Only the first process gets the result."""
    module = system.module_class.load_from_checkpoint(stages.run.model, "cpu", weights_only=True)
    outputs = stages.gather(module, data)
    if not is_first_process():
        return {}
    if fits_baseline:
        logger.info("Fitting the ridge baseline and the nulls.")
        system.fit_baseline(data, stages.run)
    return {index or 0: Tested(system.collect(outputs, data, stages.run), data, stages.run)}


def _judge(system: AnySystem, tests: Mapping[int, Tested]) -> Findings:
    """Score the folds together. Then ask if a success comes too soon, or a failure too late."""
    findings = system.assess({index: tested.predictions for index, tested in tests.items()})
    segments = next(iter(tests.values())).data.design
    if not findings.evidence[0].is_significant:
        return (
            findings if findings.confound else replace(findings, hint=find_misalignment(segments))
        )
    return replace(findings, artefact=find_crosstalk(segments) if system.has_neural_delay else None)


def _write_report(
    system: AnySystem, run: RunFolder, tests: Mapping[int, Tested], findings: Findings
) -> None:
    from neurolingua.common.evaluation.report.page import render  # matplotlib is slow to import

    predictions, data, folds = zip(*tests.values(), strict=True)
    title, splits = system.name_model(read_config(run.config)["model"]), [d.split for d in data]
    sections = system.illustrate(predictions)
    write_text(run.report, render(title, run, folds, splits, findings, sections))


def _write_scores(run: RunFolder, findings: Findings) -> None:
    """Write the scores, which mark the run as finished."""
    write_table(run.scores, findings.scores())
    write_text(run.metrics, json.dumps(findings.metrics(), indent=2) + "\n")


def _warn_of_shared_stimulus(split: Split) -> None:
    if split.shared_stimulus:
        logger.warning("Warning: %s, which inflates the scores.", split.shared_stimulus)


def _print(findings: Findings, as_json: bool) -> None:
    print(json.dumps(findings.metrics(), indent=2) if as_json else findings.summary())


def _quieten_lightning() -> None:
    """Drop Lightning's banners and tips, and the notes of all processes but the first."""
    show_notes(quiet=not is_first_process())
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec.*deprecated")  # between Lightning and torch
    # Scores are already summed over processes when they are logged.
    warnings.filterwarnings("ignore", "It is recommended to use .*sync_dist")
