"""Callbacks for --trainer.callbacks, which make things go wrong or watch that they do not."""

import inspect
import os
import pkgutil
import signal
import sys
import time
from pathlib import Path

from lightning import Callback

from neurolingua.common.training import callbacks
from neurolingua.common.training.hardware import is_first_process

CLOSED_FORM = {
    "shine": [
        *("shine.decoding.linear:LinearPath.fit", "shine.system:ShineSystem.calibrate"),
        *("shine.system:ShineSystem.fit_baseline", "shine.evaluation.forward:ForwardModel.fit"),
    ],
    "benji": [
        *("benji.data.subject_transform:SubjectTransform.fit", "benji.data.mixture:Mixture.fit"),
        *("benji.system:calibrate", "benji.system:fit_ridges"),
    ],
    "stories": ["benji.stories.system:fit_model", "benji.stories.system:fit_ridges"],
    "brain2text": [
        "brain2text.decoding.candidates:CandidateSearch.train",
        *("brain2text.system:tune", "brain2text.system:fit_ridge"),
    ],
}


class Crash(Callback):
    """End each stage once, in the middle of an epoch that is not its first.

    With ``timed``, a checkpoint is due before every step. The file ``batches`` lists those trained.
    """

    def __init__(self, timed: bool = False):
        self.timed = timed

    def on_train_start(self, trainer, module):
        if self.timed:
            callbacks.SAVE_SECONDS, callbacks.LOOK_STEPS = 0, 1

    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        if trainer.is_global_zero:
            with Path(trainer.default_root_dir, "batches").open("a") as file:
                file.write(f"{trainer.current_epoch}.{number} ")

    def on_train_batch_start(self, trainer, module, batch, number):
        mark = Path(trainer.default_root_dir, "crashed")
        is_due = (trainer.current_epoch, number) == (1, 2)
        if is_due and trainer.is_global_zero and not mark.exists():
            mark.touch()
            self.crash()

    def crash(self):
        raise KeyboardInterrupt


class Kill(Crash):
    def crash(self):
        os.kill(os.getpid(), signal.SIGKILL)


class Evict(Crash):
    """Give the submitit task that started this fit SLURM's warning."""

    def crash(self):
        os.kill(os.getppid(), signal.SIGUSR2)
        time.sleep(60)


class Tally(Callback):
    """Note each closed-form fit in ``file``, with whether the first process ran it."""

    def __init__(self, file: str, route: str):
        for name in CLOSED_FORM[route]:
            owner, _, attribute = f"neurolingua.{name}".replace(":", ".").rpartition(".")
            self.count(pkgutil.resolve_name(owner), attribute, Path(file), name)

    @staticmethod
    def count(owner, attribute, path, name):
        function = getattr(owner, attribute)

        def counted(*args, **kwargs):
            with path.open("a") as file:
                file.write(f"{name} {is_first_process()}\n")
            return function(*args, **kwargs)

        if function.__name__ != "counted":  # every Trainer has its own callbacks
            setattr(
                owner, attribute, staticmethod(counted) if inspect.ismethod(function) else counted
            )


class OneWriter(Callback):
    """Fail unless there are two processes, of which only the first writes below ``folder``."""

    def __init__(self, folder: str):
        self.folder = folder

    def setup(self, trainer, module, stage):
        assert trainer.world_size == 2
        assert trainer.precision == "bf16-mixed"
        if not trainer.is_global_zero:
            sys.addaudithook(self.refuse_writing)

    def refuse_writing(self, event, arguments):
        if event == "open" and str(arguments[0]).startswith(self.folder):
            assert not arguments[2] & (os.O_WRONLY | os.O_RDWR), arguments
