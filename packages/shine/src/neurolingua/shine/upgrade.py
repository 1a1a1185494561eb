"""Bringing SHINE's stored runs up to today's format, in place."""

from typing import Any


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Fill in what format 1 lacks: it had one network, no linear path and no speech detection.

    Before format 4 no cues were decoded. At zero, they leave matching to the envelope alone.
    """
    if linear := checkpoint.setdefault("linear", None):
        for statistics in linear["statistics"]:
            zeros = 0 * statistics["cross"][0]
            statistics.setdefault("cues", zeros[[0, 0, 0]])
            statistics.setdefault("auto", zeros[:, 0])
        linear.setdefault("rhythms", None)
    checkpoint.setdefault("blend", {})
    checkpoint.setdefault("generic_blend", None)
    checkpoint.setdefault("attention_slopes", None)
    settings = checkpoint["decoder"]
    if "name" not in settings:
        has_bands = settings["network"]["n_outputs"] > 1
        settings |= {"name": "shine", "targets": ("envelope", "mel")[: 1 + has_bands]}
        settings["network"]["ablations"] = []


def upgrade_settings(settings: dict[str, Any]) -> None:
    """Give a ``config.yaml`` of format 1 or 2 the recipe that it was trained with."""
    earlier = {"linear": False, "correlation": "window", "probation": None}
    settings["model"] = earlier | settings["model"]
    settings["data"] = {"refit": False} | settings.get("data", {})


def has_other_default_sizes(checkpoint: dict[str, Any]) -> bool:
    """Return whether the same settings gave another width or window when it was written."""
    return bool(checkpoint["format"] < 4)
