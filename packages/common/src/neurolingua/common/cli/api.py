"""``fit`` as a Python function: the command's own parsing and steps, and a result in memory."""

import logging
import os
import signal
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch.utilities.seed import isolate_rng

from neurolingua.common.cli import workflow
from neurolingua.common.cli.keywords import placeholder
from neurolingua.common.cli.options import parse
from neurolingua.common.cli.result import FitResult
from neurolingua.common.cli.system import System
from neurolingua.common.cli.verbs import LIGHTNING_LOGGERS, quieten_lightning
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.training.hardware import is_first_process
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.opening import open_recording
from neurolingua.neurodata.io.console import show_notes
from neurolingua.neurodata.recordings.listing import Listing
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.sources import find_recordings, list_recordings


def fit(
    package: str,
    /,
    source: Any = None,
    config: str | Path | Sequence[str | Path] | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> FitResult | None:
    """Train, test and report, as the command ``fit`` does.

    Parameters
    ----------
    source : path, DataFrame, list of Recording, Recording or MNE object
        A DataFrame has a manifest's columns, and may hold objects where that names files.
    config : str, path or list of them
        Packaged configs or YAML files. Later ones win, and ``options`` win over all.
    out : path or None
        The run folder to write. Without it, only the cache stays on disk.
    **options
        Any option of the command: ``folds=5``, ``data={"folds": 5}`` or ``**{"data.folds": 5}``.

    Returns
    -------
    FitResult or None
        None with ``skip_test``, and in all but the first of several processes.
    """
    system, configs = System.of(package), [config] if isinstance(config, str | Path) else config
    if isinstance(source, np.ndarray) or isinstance(config, np.ndarray):
        raise InputError(
            "Give arrays as the cells of a DataFrame, with a row for each recording and the "
            "columns recording, subject, sfreq, and stimulus or events."
        )
    with _restoring_process(), TemporaryDirectory() as scratch:
        given = [] if source is None or isinstance(source, str | Path) else _list(source)
        if source is not None:
            name = placeholder([listing.details for listing in given]) if given else source
            options["data.source"] = name
        run = RunFolder(Path(scratch, package) if out is None else out)
        arguments = [f"--config={name}" for name in configs or ()]
        settings = parse(system, "fit", arguments, options | {"out": run.path})
        settings = replace(settings, in_memory={**settings.in_memory, "given": given})
        n_processes = settings.stages(run).trainers.for_prediction().world_size
        if out is None and (settings.config.skip_test or n_processes > 1):
            raise InputError("skip_test and several devices need a run folder. Name it with out.")
        result = workflow.fit(system, settings)
        return result and FitResult.of(result)


def _list(source: Any) -> list[Listing]:
    """List data that is in memory. A lone recording needs no subject."""
    if isinstance(source, pd.DataFrame | dict):
        return find_recordings(pd.DataFrame(source))
    items = source if isinstance(source, list | tuple | Generator | map) else [source]
    opened = [item if isinstance(item, Recording) else open_recording(item) for item in items]
    if not opened:
        raise InputError("The source is empty. Give at least one recording.")
    if len(opened) == 1:
        opened = [replace(opened[0], subject=opened[0].subject or "01")]
    return list_recordings(opened)


@contextmanager
def _restoring_process() -> Iterator[None]:
    """Show progress as the command does, and then undo all that a fit changes in its process."""
    loggers = [logging.getLogger(name) for name in ("neurolingua", *LIGHTNING_LOGGERS)]
    states = [(logger.level, logger.handlers, logger.propagate) for logger in loggers]
    environment, on_interrupt = dict(os.environ), signal.getsignal(signal.SIGINT)
    try:
        with warnings.catch_warnings(), isolate_rng():
            quieten_lightning()
            # A root handler is no choice: Colab has one, and any logging.warning() adds one.
            is_unset = not (loggers[0].level or loggers[0].handlers)
            if is_unset and not logging.root.handlers:
                show_notes(quiet=not is_first_process())
            elif is_unset and logging.root.level == logging.WARNING and is_first_process():
                loggers[0].setLevel(logging.INFO)
            yield
    except SystemExit as stop:
        if stop.code != 128 + signal.SIGINT:
            raise
        signal.signal(signal.SIGINT, on_interrupt)  # Lightning has turned it off
        raise KeyboardInterrupt from None
    finally:
        for logger, (level, handlers, propagate) in zip(loggers, states, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
