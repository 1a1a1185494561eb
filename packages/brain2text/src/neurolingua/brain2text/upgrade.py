"""Bringing brain2text's stored runs up to today's format, in place."""

from typing import Any

_LETTERS_ONLY = {"language_model": None, "lexicon": False}  # the search before format 4


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Add format 2's look-ahead, what an untuned model used to leave out, and format 4's search."""
    checkpoint.setdefault("writer", None)  # the sentence decoder
    checkpoint.setdefault("reader", None)  # the LLM's adapter and word tokenizer
    if "decoder" in checkpoint:  # the LLM's stages store none
        checkpoint["decoder"]["encoder"]["shape"].setdefault("lookahead", 0.32)
        checkpoint["decoder"]["encoder"]["shape"].setdefault("n_blocks", 3)
        checkpoint["decoder"]["encoder"]["shape"].setdefault("frame_rate", None)
        checkpoint["decoder"] = {"phones": None, "scales": {}} | checkpoint["decoder"]
    if search := checkpoint.get("hyper_parameters", {}).get("search"):
        search |= _LETTERS_ONLY | search
    if (writer := checkpoint["writer"]) and "lexicon" not in writer:
        weights = {"ngram": writer["search"]["weight"], "characters": writer["search"]["bonus"]}
        writer |= {"lexicon": None, "language_model": None, "search_weights": [weights, None, None]}
        writer["search"] |= _LETTERS_ONLY


def upgrade_settings(settings: dict[str, Any]) -> None:
    """Turn off what is newer than the run, where its default is on."""
    settings.setdefault("data", {}).setdefault("session_scaling", False)
    if isinstance(search := settings.get("model", {}).get("search"), dict):
        search |= _LETTERS_ONLY | search
