import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from neurolingua.common.evaluation.dashboard import Dashboard
from tests.experiments.conftest import main_of
from tests.helpers import command

BLOCK = 32768
TWO_TALKERS = "--data.simulation.competitor_level=0", "--data.simulation.duration=10"


def records(path):
    """Read W&B's log, whose framing is LevelDB's after a header of 7 bytes."""
    data, at, pieces = path.read_bytes(), 7, b""
    while at < len(data):
        if (left := BLOCK - at % BLOCK) < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pieces)
            pieces = b""


def key_of(item):
    return item.key or item.nested_key[0]


@pytest.fixture(autouse=True)
def fresh_wandb():
    yield
    wandb.teardown()  # it reads the environment once in a process


@pytest.mark.parametrize(
    ("name", "row", "options"),
    [
        ("shine-ablations", "shine", ["--data.targets=mel", "--data.detection=true", *TWO_TALKERS]),
        ("benji-losses", "no-bands", []),
        (
            "brain2text-decoders",
            "4B-soup",
            ["--model.llm.adapters=joint", "--model.llm.align_epochs=1"],
        ),
    ],
)
def test_a_grids_run_logs_all_that_the_dashboard_shows(name, row, options, grid, fits, tmp_path):
    path, package = f"experiments/grids/{name}.yaml", name.partition("-")[0]
    grid(path, "--small", "--rows", row, "--out", tmp_path, "--wandb=lab/p", *options)
    (log,) = (run := tmp_path / row / "seed-0").glob("wandb/offline-run-*/*.wandb")
    logged = list(records(log))
    about = next(record.run for record in logged if record.HasField("run"))
    assert (about.run_group, about.job_type) == (f"{name}-small", row)
    assert (about.entity, about.project) == ("lab", "p")
    assert about.display_name == f"{row}/seed-0"
    assert [*about.tags] == ["simulated"]
    config = {key_of(item): json.loads(item.value_json) for item in about.config.update}
    assert config["package"] == package
    assert config["data"]["reader"] == "simulated"

    steps = [{key_of(i): json.loads(i.value_json) for i in r.history.item} for r in logged]
    dashboard = Dashboard.of(package)
    panels = [p for section in dashboard.workspace("e", "p").sections for p in section.panels]
    for panel in panels:
        keys = {
            "BarPlot": lambda p: p.metrics,
            "LinePlot": lambda p: [p.x, *p.y],
            "WeavePanelSummaryTable": lambda p: [p.table_name],
            "MediaBrowser": lambda p: p.media_keys,
        }[type(panel).__name__](panel)
        assert any({*keys} <= step.keys() for step in steps), keys
    headline = dashboard.scores[0]
    assert next(step[headline] for step in steps if headline in step) == pytest.approx(
        json.loads((run / "metrics.json").read_text())[headline]
    )

    files = [path for path in log.with_name("files").glob("media/**/*") if path.is_file()]
    assert len(files) == len(dashboard.tables) + len(dashboard.figures)  # and no signal
    if "predictions" in dashboard.tables:
        sent = json.loads(next(f for f in files if f.name.startswith("predictions")).read_text())
        kept = pd.read_csv(run / "predictions.csv", dtype=str)
        assert [line[sent["columns"].index("subject")] for line in sent["data"]] == [
            *kept["subject"]
        ]


@pytest.fixture
def server(monkeypatch):
    """A stand-in for W&B's GraphQL server, which lists the views that it is sent."""
    views = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = {"data": {"viewer": {"id": "1", "entity": "lab", "username": "someone"}}}
            if "upsertView" in request["query"]:
                views.append(view := request["variables"])
                answer = {"data": {"upsertView": {"view": {"id": "1", "name": view["name"]}}}}
                if view["projectName"] == "absent":
                    answer = {"errors": [{"message": "project not found"}]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{listening.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "x" * 40)
        wandb.teardown()
        yield views
        listening.shutdown()


def test_the_dashboard_command_saves_a_view(server, capfd):
    benji = command(main_of("benji"), capfd)
    assert "/lab/brains?nw=" in benji("dashboard", "brains").out
    (view,) = server
    assert (view["entityName"], view["displayName"]) == ("lab", "benji")
    (runs,) = json.loads(view["spec"])["section"]["runSets"]
    assert [key["name"] for key in runs["grouping"]] == ["group", "jobType"]
    assert "generator-val/variance_explained" in view["spec"]
    assert "/team/brains?nw=" in benji("dashboard", "team/brains").out
    assert "project not found" in benji("dashboard", "absent", status=2).err
