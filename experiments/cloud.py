"""Running jobs on Modal's GPUs, with the data and the runs in two volumes."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import modal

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


# A call that runs out of time is retried, and the fit then resumes.
@app.function(volumes=volumes, timeout=_DAY, retries=10)
def fit(job: Job) -> str | None:
    """Run one job, and return why it failed, if it did."""
    mounted = [] if modal.is_local() else volumes.values()
    for volume in mounted:
        volume.reload()  # this container may be older than the run to fine-tune
    try:
        job.prepare()
    except InputError as error:
        return str(error)
    failure = job.failure(job.execute())
    for volume in mounted:
        volume.commit()
    return failure


def with_resources(path: Path) -> modal.Function:
    """Return `fit` with the options of ``Function.with_options`` that a YAML file gives."""
    settings = read_config(path)
    secrets = [modal.Secret.from_name(name) for name in settings.pop("secrets", [])]
    try:
        return fit.with_options(**settings, secrets=secrets)
    except (TypeError, modal.Error) as error:
        raise InputError(f"{path}: {error}") from error


@contextmanager
def on_modal(resources: Path) -> Iterator[Launcher]:
    """Start the app, and yield a launcher that runs its jobs side by side."""
    function = with_resources(resources)

    def launch(jobs: Sequence[Job]) -> Iterator[str | None]:
        for outcome in function.map(jobs, return_exceptions=True):
            yield repr(outcome) if isinstance(outcome, BaseException) else outcome

    try:
        with modal.enable_output(), app.run():
            yield launch
    except modal.Error as error:
        raise InputError(f"Modal: {str(error).splitlines()[0]}") from error
