"""Bringing brain2text's stored runs up to today's format, in place."""

from typing import Any


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Add format 2's look-ahead, and the entries that an untuned model used to leave out."""
    checkpoint.setdefault("writer", None)  # the sentence decoder
    checkpoint.setdefault("reader", None)  # the LLM's adapter and word tokenizer
    if "decoder" in checkpoint:  # the LLM's stages store none
        checkpoint["decoder"]["encoder"]["shape"].setdefault("lookahead", 0.32)
        checkpoint["decoder"]["encoder"]["shape"].setdefault("n_blocks", 3)
        checkpoint["decoder"]["encoder"]["shape"].setdefault("frame_rate", None)
        checkpoint["decoder"] = {"phones": None, "scales": {}} | checkpoint["decoder"]


def upgrade_settings(settings: dict[str, Any]) -> None:
    """Turn off what is newer than the run, where its default is on."""
    settings.setdefault("data", {}).setdefault("session_scaling", False)
