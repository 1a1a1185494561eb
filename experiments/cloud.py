"""Running jobs on Modal's GPUs, with the data and the runs in two volumes.

Volumes have no locks across containers, and the last writer of a file wins. So one container fills
the caches first, and each job writes only to its own run and to its container's disk.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import modal

from experiments.caches import fill_caches, private_caches
from experiments.jobs import Job, Launcher
from neurolingua.common.storage.configs import read_config
from neurolingua.neurodata.errors import InputError

DATA, RUNS = "/data", "/runs"

_ROOT = Path(__file__).parents[1]
_PACKAGES = ("neurodata", "common", "shine", "benji", "brain2text")
_DAY = 24 * 3600  # s; the longest that Modal lets a call last

volumes = {
    DATA: modal.Volume.from_name("neurolingua-data", create_if_missing=True),
    RUNS: modal.Volume.from_name("neurolingua-runs", create_if_missing=True),
}
image = (
    modal.Image.debian_slim("{}.{}".format(*sys.version_info))  # as here, where jobs are pickled
    .add_local_file(_ROOT / "constraints.txt", "/src/constraints.txt", copy=True)
    .add_local_dir(_ROOT / "packages", "/src", copy=True, ignore=["**/__pycache__"])
    .pip_install(
        [f"/src/{name}" for name in _PACKAGES],
        extra_options="-c /src/constraints.txt",
        env={"NEUROLINGUA_PIN": "1"},
    )
    .env({"NEUROLINGUA_CACHE": f"{DATA}/.cache", "HF_HOME": f"{DATA}/.huggingface"})
    .add_local_dir(_ROOT / "experiments", "/root/experiments", ignore=["**/__pycache__"])
)
app = modal.App("neurolingua", image=image, include_source=False)


@contextmanager
def _up_to_date() -> Iterator[None]:
    mounted = [] if modal.is_local() else volumes.values()
    for volume in mounted:
        volume.reload()  # this container may be older than the cache, or the run to fine-tune
    yield
    for volume in mounted:
        volume.commit()


@app.function(volumes=volumes, timeout=_DAY, retries=1, max_containers=1)
def prepare(jobs: Sequence[Job]) -> list[str | None]:
    """Write all that the jobs share, and return for each why it cannot run, or None."""
    with _up_to_date():
        refusals = [*map(_refusal, jobs)]
        fill_caches([job for job, refusal in zip(jobs, refusals, strict=True) if not refusal])
    return refusals


def _refusal(job: Job) -> str | None:
    try:
        job.prepare()
    except InputError as error:
        return str(error)
    return None


# A call that runs out of time is retried, and the fit then resumes.
@app.function(volumes=volumes, timeout=_DAY, retries=10)
def fit(job: Job) -> str | None:
    """Run one job, and return why it failed, if it did."""
    with _up_to_date(), TemporaryDirectory() as scratch:
        return job.failure(job.execute(**private_caches(Path(scratch))))


def with_resources(path: Path) -> tuple[modal.Function, modal.Function]:
    """Return `prepare` and `fit`, with a YAML file's options of ``Function.with_options``."""
    settings = read_config(path)
    secrets = [modal.Secret.from_name(name) for name in settings.pop("secrets", [])]
    try:
        without_gpu = {key: settings[key] for key in ("cpu", "memory") if key in settings}
        return (
            prepare.with_options(**without_gpu, secrets=secrets),
            fit.with_options(**settings, secrets=secrets),
        )
    except (TypeError, modal.Error) as error:
        raise InputError(f"{path}: {error}") from error


@contextmanager
def on_modal(resources: Path) -> Iterator[Launcher]:
    """Start the app, and yield a launcher that runs its jobs side by side."""
    preparing, fitting = with_resources(resources)

    def launch(jobs: Sequence[Job]) -> Iterator[str | None]:
        refusals = preparing.remote(jobs)
        ready = [job for job, refusal in zip(jobs, refusals, strict=True) if not refusal]
        outcomes = iter(fitting.map(ready, return_exceptions=True))
        for outcome in (refusal or next(outcomes) for refusal in refusals):
            yield repr(outcome) if isinstance(outcome, BaseException) else outcome

    try:
        with modal.enable_output(), app.run():
            yield launch
    except modal.Error as error:
        raise InputError(f"Modal: {str(error).splitlines()[0]}") from error
