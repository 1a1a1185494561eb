"""Callbacks for --trainer.callbacks, which make things go wrong or watch that they do not."""

import os
import signal
import sys
import time
from pathlib import Path

from lightning import Callback


class Crash(Callback):
    """End each stage once, in the middle of an epoch that is not its first."""

    def __init__(self, epoch: int = 1):
        self.epoch = epoch

    def on_train_batch_start(self, trainer, module, batch, number):
        mark = Path(trainer.default_root_dir, "crashed")
        is_due = (trainer.current_epoch, number) == (self.epoch, 1)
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
