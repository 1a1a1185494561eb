import os
import pkgutil
import subprocess
from contextlib import redirect_stderr
from unittest import mock

import pytest

from experiments import command, jobs
from experiments.grid import grid as grid_command
from experiments.tiny import write_tiny_model
from tests import helpers

GRIDS = sorted(helpers.ROOT.glob("experiments/grids/*.yaml"))
SEARCHES = sorted(helpers.ROOT.glob("experiments/searches/*.yaml"))


def main_of(package):
    return pkgutil.resolve_name(f"neurolingua.{package}.cli:main")


@pytest.fixture(autouse=True)
def in_the_clone(monkeypatch):
    monkeypatch.chdir(helpers.ROOT)


@pytest.fixture
def fits(monkeypatch):
    """Run jobs in this process, which has imported Lightning, and list their arguments."""
    started = []

    def call(line, stdout, stderr, env):
        started.append(line[3:])
        with mock.patch.dict(os.environ, env), redirect_stderr(stderr):
            return helpers.call(main_of(line[2].removeprefix("neurolingua.")), *line[3:])

    monkeypatch.setattr(jobs, "subprocess", mock.Mock(subprocess, call=call))
    return started


@pytest.fixture
def grid(capfd):
    return helpers.command(lambda arguments: command.run(grid_command, arguments), capfd)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    write_tiny_model(folder := tmp_path_factory.mktemp("tiny") / "model")
    return folder


def write_grid(folder, text):
    """Write a grid of very small SHINE runs."""
    (path := folder / "table.yaml").write_text(
        "package: shine\n"
        "settings:\n"
        "  config: demo\n"
        "  data.simulation: {n_subjects: 2, n_stories: 4, duration: 8, montage: biosemi16}\n"
        "  data: {batch_size: 4, targets: envelope}\n"
        "  model: {width: 8, linear: false}\n"
        "  trainer: {max_epochs: 2, limit_train_batches: 3}\n" + text
    )
    return path
