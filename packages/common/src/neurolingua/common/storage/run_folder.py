"""The run folder, where a fit keeps all that it makes."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.io.tables import unquote

HEADER = "# The settings of a neurolingua run"
MONITOR = "val/score"  # the column of history.csv that chooses the model; higher is better


class RunFolder:
    """The paths of a run. ``metrics.json`` is written last, and marks it finished."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.model = self.path / "model.ckpt"
        self.last = self.path / "last.ckpt"
        self.stimuli = self.path / "stimuli.npz"
        self.history = self.path / "history.csv"
        self.report = self.path / "report.html"
        self.figures = self.path / "figures"
        self.methods = self.path / "methods.txt"
        self.responses = self.path / "responses-ave.fif"
        self.scores = self.path / "scores.csv"
        self.metrics = self.path / "metrics.json"

    @property
    def is_finished(self) -> bool:
        """Whether training, testing and the report are all done."""
        return self.metrics.exists()

    @property
    def is_started(self) -> bool:
        """Whether a fit wrote here. Its header tells ``config.yaml`` from a user's own."""
        return self.config.is_file() and self.config.read_bytes().startswith(HEADER.encode())

    @property
    def package(self) -> str:
        """The package that the header of ``config.yaml`` names."""
        header = self.config.read_bytes().partition(b"\n")[0].decode(errors="replace")
        return header.removeprefix(f"{HEADER}, for ").partition(" ")[0]

    def fold(self, index: int) -> "RunFolder":
        """Return the folder of one fold of a cross-validation."""
        return RunFolder(self.path / f"fold-{index}")

    def stage(self, name: str) -> "RunFolder":
        """Return the folder of a training stage after the first."""
        return RunFolder(self.path / "stages" / name)

    def find_model(self) -> Path:
        """Return the path of ``model.ckpt``, or say why there is none."""
        if self.model.exists():
            return self.model
        if (fold := self.fold(0)).model.exists():
            raise InputError(f"{self.path} holds a model per fold. Name one, such as {fold.path}.")
        if self.is_started:
            raise InputError(f"{self.path} has no model yet. Continue it with fit --resume.")
        raise InputError(f"{self.path} is not a run folder. Name the --out of a fit.")

    def check_finished(self) -> None:
        """Refuse a folder that is not a finished run."""
        if not self.config.exists():
            raise InputError(f"{self.path} is not a run folder. Name the --out of a fit.")
        if not self.is_finished:
            raise InputError(f"{self.path} is unfinished. Continue it with fit --resume.")

    def check_free(self, resume: bool) -> None:
        """Refuse to write over a finished run, or over anything that is not a run."""
        if self.is_finished:
            raise InputError(f"{self.path} holds a finished run. Choose another --out.")
        if self.is_started:
            if not resume:
                raise InputError(
                    f"{self.path} holds an unfinished run. Add --resume, or choose another --out."
                )
        elif self.path.is_file() or any(self.path.glob("[!.]*")):
            raise InputError(f"{self.path} exists and is not a run. Choose a new or empty --out.")

    @contextmanager
    def claim(self, resume: bool) -> Iterator[None]:
        """Create the folder and keep other fits out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another fit is writing to {self.path}. Let it finish.") from None
        try:
            self.check_free(resume)
            try:
                yield
            except InputError:  # refused before training, so the mended command must find it free
                if not resume and [*self.path.glob("[!.]*")] == [self.config]:
                    self.config.unlink()
                raise
        finally:
            lock.release()


def read_csv(path: Path, texts: Sequence[str] = (), **options: Any) -> pd.DataFrame:
    """Read a table of a run. The columns ``texts`` stay text, even if they read "null"."""
    with reading(path, "a table of a run"):
        if b"\0" in (content := path.read_bytes()):  # pandas would skip them
            raise InputError(f"{path} is damaged. Restore it from a copy.")
        options |= {"converters": dict.fromkeys(texts, unquote), "keep_default_na": not texts}
        return pd.read_csv(io.BytesIO(content), **options)


def write_text(path: Path, text: str) -> None:
    """Write ``text`` in UTF-8, all at once or not at all."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
