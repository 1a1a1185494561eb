"""Running jobs on a SLURM cluster, through submitit."""

import logging
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from experiments.jobs import Job
from neurolingua.common.storage.configs import read_config
from neurolingua.neurodata.errors import InputError

logger = logging.getLogger("neurolingua.experiments")

_MAX_TIMEOUTS = 20
_EVICTED = (-signal.SIGUSR2, -signal.SIGTERM, 128 + signal.SIGTERM)


class Task(submitit.helpers.Checkpointable):
    """Runs a job. submitit requeues it as it is, and the fit then resumes."""

    def __call__(self, job: Job) -> str | None:
        """Return why the job failed, if it did."""
        # SLURM's warnings reach the fit too. Ending now would count as done, and not requeue.
        while (status := job.execute()) in _EVICTED:
            pass
        return job.failure(status)


class Slurm:
    """A launcher that submits its jobs as one array, and waits for them.

    Parameters
    ----------
    resources : Path
        A YAML file with parameters of submitit's ``AutoExecutor``.
    out : Path
        The grid's folder.
    """

    def __init__(self, resources: Path, out: Path) -> None:
        settings = read_config(resources)
        cluster = settings.pop("cluster", "slurm")  # never submitit's guess, which may be local
        if cluster == "slurm":  # Lightning expects srun to start a process per GPU
            settings.setdefault("tasks_per_node", settings.get("gpus_per_node") or 1)
        try:
            self.executor = submitit.AutoExecutor(
                out / ".submitit", cluster, **{f"{cluster}_max_num_timeout": _MAX_TIMEOUTS}
            )
            self.executor.update_parameters(**settings)
        except (AssertionError, NameError, RuntimeError, ValueError) as error:
            raise InputError(f"{resources}: {str(error).splitlines()[0]}") from error

    def __call__(self, jobs: Sequence[Job]) -> Iterator[str | None]:
        """Yield for each job why it failed, or None."""
        wanted = [job for job in jobs if not job.run.is_finished]
        try:
            submitted = self.executor.map_array(Task(), wanted) if wanted else []
        except FailedJobError as error:
            raise InputError(f"The jobs were refused: {str(error).strip()}") from error
        for job, handle in zip(wanted, submitted, strict=True):
            logger.info("Submitted %s as %s; see %s", job.name, handle.job_id, job.log)
        for job in jobs:
            yield _outcome(submitted[wanted.index(job)]) if job in wanted else None


def _outcome(handle: submitit.Job[str | None]) -> str | None:
    try:
        return handle.task(0).result()
    except UncompletedJobError:
        return f"the state {handle.state}; see {handle.task(0).paths.stderr}"
