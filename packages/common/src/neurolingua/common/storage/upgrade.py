"""Bringing what earlier releases stored up to today's format, in place.

The steps that all packages share are here. The others are in each package's ``upgrade.py``.
"""

from importlib import import_module
from typing import Any


def upgrade_checkpoint(checkpoint: dict[str, Any], package: str) -> None:
    """Fill in what a checkpoint of ``package`` lacks. Its ``format`` stays as it was written."""
    if earlier := checkpoint.setdefault("earlier", None):
        upgrade_checkpoint(earlier["checkpoint"], package)
    if spec := checkpoint.get("schema"):
        off = dict.fromkeys(("causal", "clean", "project"), False)
        spec["preprocessing"] = off | spec["preprocessing"]
    import_module(f"neurolingua.{package}.upgrade").upgrade_checkpoint(checkpoint)


def upgrade_settings(settings: dict[str, Any], package: str) -> None:
    """Give the options that a run's ``config.yaml`` lacks the values that it was trained with."""
    if isinstance(preprocessing := settings.get("data", {}).get("preprocessing"), dict):
        preprocessing.setdefault("clean", False)
        preprocessing.setdefault("project", False)
        preprocessing.setdefault("activity", "voltage")
    import_module(f"neurolingua.{package}.upgrade").upgrade_settings(settings)
