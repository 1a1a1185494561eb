"""The commands that every model package has. This imports little, so that help is quick."""

from neurolingua.neurodata.commands import Command


def shared_commands(package: str, demo_people: str) -> dict[str, Command]:
    """Return the shared commands of ``package``, whose demo simulates ``demo_people``."""
    system = f"neurolingua.{package}.system:SYSTEM"
    dashboard = f"neurolingua.{package}.dashboard:DASHBOARD"
    return {
        "demo": Command(f"train on simulated {demo_people}, offline", f"{system}.demo"),
        "fit": Command("train, test and write a report", f"{system}.fit"),
        "test": Command("print the scores of a run", f"{system}.test"),
        "compare": Command("make a table and a page of runs", f"{dashboard}.compare"),
        "dashboard": Command("add a dashboard to a W&B project", f"{dashboard}.create"),
    }
