import json

import pytest

from neurolingua.shine.cli import main
from tests.helpers import call, command, simulated_rows, write_manifest

TINY = [
    *("--model.width", "8", "--model.lr", "0.01", "--data.batch_size", "8"),
    *("--trainer.max_epochs", "2", "--trainer.precision", "32-true"),
]
CHANNELS = ["Fp1", "Cz", "MEG 0111", "Oz"]


@pytest.fixture
def shine(capfd):
    return command(main, capfd)


@pytest.fixture
def fit(shine, tmp_path):
    """Fit a tiny model to rows, and return its folder and scores."""

    def run(rows, *options, name="run"):
        source, out = write_manifest(tmp_path / f"{name}-data", rows), tmp_path / name
        printed = shine("fit", "--data.source", source, "--out", out, "--json", *TINY, *options)
        return out, json.loads(printed.out)

    return run


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Five listeners who heard four stories, so that a story makes five test items."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "channels.txt").write_text("\n".join(CHANNELS))
    rows = simulated_rows(["01", "10", "08", "no", "<script>$x_$"], n_features=11)
    return write_manifest(folder, [row | {"channels": "channels.txt"} for row in rows])


@pytest.fixture(scope="session")
def run(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    assert call(main, "fit", "--data.source", source, "--out", out, *TINY) == 0
    return out
