import pytest

from experiments.rehearsal.__main__ import rehearsal
from experiments.rehearsal.clock import Cost
from experiments.rehearsal.table import write_table


def rows(table):
    cells = [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    return {name: values for name, *values in cells[2:]}


def test_only_threaded_time_is_shared_among_cores_and_only_fit_is_summed():
    def costs(n):
        growing = {name: Cost(60 * n, 0, n) for name in ("prepare", "training steps", "ridge")}
        return growing | {"test": Cost(60 + 60 * n, 60 + 60 * n, 2)}

    table = rows(write_table({0.2: costs(3), 0.1: costs(1.5)}))
    assert table["ridge"][-3:] == ["15.0", "15.0", "15.0"]
    assert table["test"][-3:] == ["16.0", "1.0", "2.0"]
    assert table["fit without training"][-3:] == ["31.0", "16.0", "15.0"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sparrkulee", "libribrain"])
def test_a_tiny_rehearsal_times_every_stage_on_a_cache_that_prepare_filled(name, tmp_path, capsys):
    rehearsal([name, "--share", "0.0005", "--out", str(tmp_path), "--keep"])
    table, (folder,) = rows(capsys.readouterr().out), tmp_path.iterdir()
    assert {"inspect", "linear path", "ridge", "forward model", "report"} <= {*table}
    assert float(table["linear path"][0]) > 0
    assert (folder / "run/report.html").exists()
    filled = (folder / "prepare.json").stat().st_mtime
    assert all(path.stat().st_mtime <= filled for path in folder.glob("cache/*/*/*.npy"))
