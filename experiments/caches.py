"""Sharing the caches of data and models among jobs, on storage that has no locks."""

import multiprocessing
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from experiments.jobs import Job
from neurolingua.neurodata.errors import InputError

_VARIABLES = ("NEUROLINGUA_CACHE", "HF_HOME")
_MODELS = ("model.llm.name", "model.search.language_model", "data.semantic_model")
_ONE_CPU = ("--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.strategy=auto")
_UNFINISHED = shutil.ignore_patterns("*.incomplete", "*.partial*", "*.lock")
_SMALL_BYTES = 2**16  # such files are copied, since checksums and the hub's references get touched


def fill_caches(jobs: Sequence[Job]) -> None:
    """Preprocess the data and download the models of the unfinished jobs, one after another."""
    if wanted := [job for job in jobs if not job.run.is_finished]:
        # A volume cannot be reloaded while files are open, and a process of its own leaves none.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_fill, wanted).result()


def _fill(jobs: Sequence[Job]) -> None:
    from neurolingua.common.cli.options import parse
    from neurolingua.common.cli.system import System
    from neurolingua.common.network.pretrained import load_pretrained

    seen, models = set(), set()
    for job in jobs:
        with suppress(InputError, SystemExit):  # the job itself will say what is wrong
            system = System.of(job.package)
            settings = parse(system, "fit", [*job.arguments[1:], *_ONE_CPU])
            models |= {settings.config.get(key) for key in _MODELS}
            if (options := str(settings.config.data)) not in seen:
                _, settings = system.specialise(settings)
                settings.build(0 if settings.config.data.folds else None)[1].setup()
                seen.add(options)
    for name in filter(None, models):
        with suppress(InputError):
            load_pretrained(name, "AutoModel")


def private_caches(folder: Path) -> dict[str, str]:
    """Mirror the shared caches in ``folder``, by links, and return the variables that name it.

    Whatever a job adds or replaces then stays in ``folder``.
    """
    for name in _VARIABLES:
        if (shared := Path(os.environ[name])).is_dir():
            shutil.copytree(shared, folder / name, True, _UNFINISHED, _link)
    return {name: str(folder / name) for name in _VARIABLES}


def _link(source: str, target: str) -> None:
    if Path(source).stat().st_size <= _SMALL_BYTES:
        shutil.copy2(source, target)
    else:
        Path(target).symlink_to(source)
