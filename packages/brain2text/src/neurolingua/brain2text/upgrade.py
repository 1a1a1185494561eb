"""Bringing brain2text's stored runs up to today's format, in place."""

from typing import Any


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Add format 2's look-ahead, and the entries that an untuned model used to leave out."""
    checkpoint.setdefault("writer", None)  # the sentence decoder
    checkpoint.setdefault("reader", None)  # the LLM's adapter and word tokenizer
    if "decoder" in checkpoint:  # the LLM's stages store none
        checkpoint["decoder"]["encoder"]["shape"].setdefault("lookahead", 0.32)


def upgrade_settings(settings: dict[str, Any]) -> None:
    """Change nothing: the defaults of all newer options give the earlier behaviour."""
