"""The commands that every model package has. This imports little, so that help is quick."""

from pathlib import Path

from neurolingua.neurodata.io.commands import BriefErrors, Command


def shared_commands(package: str, demo_people: str) -> dict[str, Command]:
    """Return the shared commands of ``package``, whose demo simulates ``demo_people``."""
    run = "neurolingua.common.cli.verbs:run"
    dashboard = f"neurolingua.{package}.evaluation.dashboard:DASHBOARD"
    return {
        "demo": Command(f"train on simulated {demo_people}, offline", run, (package, "demo")),
        "fit": Command("train, test and write a report", run, (package, "fit")),
        "test": Command("print the scores of a run", run, (package, "test")),
        "compare": Command("make a table and a page of runs", f"{dashboard}.compare"),
        "dashboard": Command("add a dashboard to a W&B project", f"{dashboard}.create"),
    }


def decoding_parser(prog: str, description: str) -> BriefErrors:
    """Return a parser with the arguments of every command that applies a trained model."""
    parser = BriefErrors(prog=prog, description=description)
    parser.add_argument("run", type=Path, help="a run folder, or its model.ckpt")
    parser.add_argument("--subject", help="a trained subject; by default, the generic decoder")
    parser.add_argument("--device", default="cpu", help="where to compute, such as cuda (cpu)")
    return parser
