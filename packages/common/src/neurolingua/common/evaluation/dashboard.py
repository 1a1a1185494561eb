"""What to look at when runs are compared, and the W&B workspace that shows it."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from neurolingua.common.evaluation.comparison.command import compare
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.commands import BriefErrors

STEP = "trainer/global_step"


@dataclass(frozen=True)
class Dashboard:
    """One package's panels, which it keeps as ``DASHBOARD`` in ``evaluation/dashboard.py``.

    Attributes
    ----------
    scores : sequence of str
        Keys of ``metrics.json`` that have a ridge and a null, the headline first.
    curves : mapping of str to sequence of str
        By stage, the keys that it logs. Those of a later stage begin with its name and a dash.
    tables : sequence of str
        The keys of its tables.
    figures : mapping of str to str
        By key, the titles of the report's figures that go to W&B. None may show a signal.
    other_scores : sequence of str
        Scores that only some runs have, which ``compare`` shows too.
    """

    package: str
    scores: Sequence[str]
    curves: Mapping[str, Sequence[str]]
    tables: Sequence[str]
    figures: Mapping[str, str]
    other_scores: Sequence[str] = ()

    @staticmethod
    def of(package: str) -> "Dashboard":
        """Return the dashboard of a model package."""
        return pkgutil.resolve_name(f"neurolingua.{package}.evaluation.dashboard:DASHBOARD")

    def compare(self, arguments: Sequence[str]) -> None:
        """Run ``PACKAGE compare``."""
        compare(self.package, [*self.scores, *self.other_scores], arguments)

    def create(self, arguments: Sequence[str]) -> None:
        """Run ``PACKAGE dashboard``."""
        parser = BriefErrors(
            prog=f"{self.package} dashboard",
            description="Add this package's dashboard to a W&B project, and print its address.",
        )
        parser.add_argument("project", help="as for fit --wandb")
        parser.add_argument("--entity", help="the user or team; by default, your W&B default")
        args = parser.parse_args(arguments)
        import wandb

        _import_workspaces()  # before W&B asks anyone to log in
        try:
            named, _, project = args.project.rpartition("/")
            entity = args.entity or named or wandb.Api().default_entity
            workspace = self.workspace(str(entity), project).save()
        except Exception as error:  # a server's refusal is no wandb.Error
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"W&B did not save the dashboard: {cause}\n"
                "Run 'wandb login', and check the project and --entity."
            ) from error
        print(workspace.url)

    def workspace(self, entity: str, project: str) -> Any:
        """Return the unsaved workspace, with this package's runs by experiment and row."""
        views, panels = _import_workspaces()
        sections = {
            "Test scores": [
                panels.BarPlot(title=key, metrics=[key, f"{key}_ridge", f"{key}_null"])
                for key in self.scores
            ],
            **{
                stage: [panels.LinePlot(title=key, x=STEP, y=[key]) for key in keys]
                for stage, keys in self.curves.items()
            },
            "Tables": [panels.WeavePanelSummaryTable(table_name=key) for key in self.tables],
            "Figures": [
                panels.MediaBrowser(title=title, media_keys=[key])
                for key, title in self.figures.items()
            ],
        }
        return views.Workspace(
            entity=entity,
            project=project,
            name=self.package,
            sections=[views.Section(name=n, panels=p, is_open=True) for n, p in sections.items()],
            runset_settings=views.RunsetSettings(
                filters=views.And(views.Config("package") == self.package),
                groupby=[views.Metric("Group"), views.Metric("JobType")],
            ),
        )


def _import_workspaces() -> tuple[Any, Any]:
    try:
        from wandb_workspaces import workspaces
        from wandb_workspaces.reports import v2
    except ImportError:
        message = "dashboard needs wandb-workspaces: pip install wandb-workspaces."
        raise InputError(message) from None
    return workspaces, v2
