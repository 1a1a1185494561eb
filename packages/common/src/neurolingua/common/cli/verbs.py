"""The commands ``demo``, ``fit`` and ``test``: parse, run the workflow, and print the result."""

import json
import logging
import warnings
from collections.abc import Sequence

from lightning.fabric.utilities.warnings import PossibleUserWarning

from neurolingua.common.cli import workflow
from neurolingua.common.cli.options import parse
from neurolingua.common.cli.system import System
from neurolingua.common.training.hardware import is_first_process
from neurolingua.neurodata.io.console import show_notes, stdout_to_stderr

logger = logging.getLogger(__name__)

LIGHTNING_LOGGERS = ("lightning.pytorch", "lightning.fabric")


def run(package: str, verb: str, arguments: Sequence[str]) -> None:
    """Run ``PACKAGE VERB``."""
    system = System.of(package)
    show_notes(quiet=not is_first_process())
    quieten_lightning()
    settings = parse(system, verb, arguments)
    with stdout_to_stderr():
        result = (workflow.test if verb == "test" else workflow.fit)(system, settings)
    if result is None:
        return
    findings = result.findings
    print(json.dumps(findings.metrics(), indent=2) if settings.config.json else findings.summary())
    if verb != "test":
        logger.info("Report: %s", result.run.report)


def quieten_lightning() -> None:
    """Drop Lightning's banners and tips."""
    for name in LIGHTNING_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec.*deprecated")  # between Lightning and torch
    # Scores are already summed over processes when they are logged.
    warnings.filterwarnings("ignore", "It is recommended to use .*sync_dist")
