"""Bringing what earlier releases of BENJI stored up to today's format, in place."""

from typing import Any


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Fill in the entries that formats 3 and 4 added, so that the model behaves as it did."""
    if model := checkpoint.get("model"):  # the checkpoints of stage 2 have none
        model.setdefault("plausibility", [])
        model["preprocessing"].setdefault("project", False)
        model["lexicon"].setdefault("layer", None)  # text encoders were read at their last layer
        # Words were always dealt out in turn, and a test must repeat the split of training.
        model.setdefault("splits_by_time", checkpoint["format"] >= 3)
        if "centre" in model:  # there was one source of vectors
            centre = model.pop("centre")
            model |= {"blocks": [(0, len(centre))], "centres": [centre]}


def upgrade_settings(settings: dict[str, Any]) -> None:
    """Before format 4, every word was a trial without context, and confounds were not read."""
    data = settings.setdefault("data", {})
    data.setdefault("continuous", False)
    data.setdefault("context", False)
    if isinstance(data.get("preprocessing"), dict):
        data["preprocessing"].setdefault("confounds", False)
