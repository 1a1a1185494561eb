"""What ``fit`` returns in Python."""

import html
import pkgutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pandas as pd

from neurolingua.common.cli.workflow import Result
from neurolingua.common.storage.run_folder import RunFolder


@dataclass(frozen=True, repr=False, eq=False)
class FitResult:
    """A finished run, held in memory. ``metrics`` and ``scores`` are as in its folder."""

    metrics: dict[str, float]
    scores: pd.DataFrame
    _summary: str
    _folds: list[Path]
    _files: dict[Path, bytes]

    @classmethod
    def of(cls, result: Result) -> Self:
        """Read a run's files, except those that serve only to resume it."""
        top, findings = result.run.path, result.findings
        folds = [fold.run.path.relative_to(top) for fold in result.folds]
        paths = [p for p in top.rglob("[!.]*") if p.name != result.run.last.name and p.is_file()]
        files = {path.relative_to(top): path.read_bytes() for path in paths}
        return cls(findings.metrics(), findings.scores(), findings.summary(), folds, files)

    @cached_property
    def decoders(self) -> list[Any]:
        """The trained decoder of each fold, as ``load`` returns it."""
        with TemporaryDirectory() as folder:
            self.save(folder)
            load = pkgutil.resolve_name(f"neurolingua.{RunFolder(folder).package}:load")
            return [load(folder / fold) for fold in self._folds]

    @property
    def decoder(self) -> Any:
        """The trained decoder, as ``load`` returns it; with folds, that of the first."""
        return self.decoders[0]

    @cached_property
    def responses(self) -> list[Any]:
        """SHINE's response functions, as an ``mne.Evoked`` per subject and predictor."""
        import mne

        if not (content := self._files.get(name := RunFolder("").responses)):
            return []
        with TemporaryDirectory() as folder:
            (folder / name).write_bytes(content)
            return list(mne.read_evokeds(folder / name, verbose="error"))

    def save(self, folder: str | Path) -> None:
        """Write the run to a new or empty folder, which all commands then open."""
        (run := RunFolder(folder)).check_free(resume=False)
        for name in sorted(self._files, key=lambda name: name.name == run.metrics.name):
            (run.path / name).parent.mkdir(parents=True, exist_ok=True)
            (run.path / name).write_bytes(self._files[name])

    def __repr__(self) -> str:
        return self._summary

    def _repr_html_(self) -> str:
        page = html.escape(self._files[RunFolder("").report].decode())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:50em;border:0"></iframe>'
