"""brain2text's sentences in the methods paragraph. Each says only what the run did."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from neurolingua.brain2text.data.phones import Phones
from neurolingua.brain2text.settings import Architecture, Language
from neurolingua.brain2text.training.datamodule import Brain2TextDataModule
from neurolingua.common.evaluation.report.methods import say_count
from neurolingua.common.storage.checkpoints import Checkpoint


def describe_model(
    config: Mapping[str, Any], checkpoint: Checkpoint, data: Brain2TextDataModule
) -> Iterator[str]:
    """Yield the sentences for a run, from its settings and from what it stored."""
    if config["data"]["folds"] and config["data"]["fold"] is None:
        yield "The sizes and choices that follow are those of the first fold."
    yield from _encoder(config, Architecture(**checkpoint["decoder"]["encoder"]["shape"]), data)
    yield from _search(config["model"]["search"], checkpoint["writer"], data)
    if checkpoint["reader"]:
        yield from _llm(Language(**config["model"]["llm"]), data)
    yield (
        "The candidates' scores were combined with weights from validation data, and the text "
        "with the fewest expected errors was chosen. Character and word error rates (CER, WER) "
        "were each sentence's edit distance over its length, ignoring case and punctuation."
    )
    if data.semantic_model:
        yield f"Errors of meaning (SemER) were measured with {_name(data.semantic_model)}."


def _encoder(
    config: Mapping[str, Any], shape: Architecture, data: Brain2TextDataModule
) -> Iterator[str]:
    model, units, loss = config["model"], "characters", "connectionist temporal classification"
    is_timed = any(sentence.times is not None for sentence in data.sentences("train"))
    if isinstance(data.alphabet, Phones):
        units = f"{len(data.alphabet.names)} phones (from {_name(data.lexicon or 'CMUdict')})"
        loss = "cross-entropy against its own alignment of them"
        loss += f", within {1000 * model['slack']:g} ms of any annotated times" * is_timed
    elif shape.kind == "synchronous":
        units, loss = "the character of each key press, whose time was given,", "cross-entropy"
    elif is_timed and model["timing_weight"]:
        loss += " and a loss on the characters' times"
    context = "transformer" if shape.kind == "synchronous" else "Conformer"
    layers = f" and a {shape.n_layers}-layer {context} of width {shape.width}"
    ahead = f", and read at most {shape.lookahead:g} s ahead" * (shape.kind == "causal")
    if data.scales:
        yield "Recordings of single utterances were scaled by their session's training sentences."
    owner = "session" if data.sessions_as_subjects else "subject"
    yield (
        f"The encoder had an input layer for each {owner}, followed by "
        f"convolutions of width {shape.conv_width}{layers * bool(shape.n_layers)}{ahead}."
    )
    if (n_epochs := config["trainer"]["max_epochs"]) != 0:
        optimizer = "Muon and AdamW" if model["optimizer"] == "muon" else "AdamW"
        length = f" for up to {say_count(n_epochs, 'epoch')}" if (n_epochs or 0) > 0 else ""
        yield (
            f"It was trained to recognise {units} by {loss}, with {optimizer} (peak learning rate "
            f"{model['lr']:g}){length}, and validation data chose the epoch."
        )
        if is_timed and data.splicing:
            yield f"Of its examples, up to {data.splicing:.0%} were spliced from several sentences."


def _search(
    settings: Mapping[str, Any], writer: Checkpoint, data: Brain2TextDataModule
) -> Iterator[str]:
    lexicon, labels = writer["lexicon"], "phone states" if data.alphabet.words else "characters"
    ngrams = f"a Kneser-Ney {settings['order']}-gram of {labels}"
    ngrams += " and a trigram of words" * bool(lexicon)
    text = "the training sentences"
    if data.corpus:
        text += f" and {say_count(len(data.corpus), 'other sentence')}, none of them held out"
    ngrams += f", estimated from {text}"
    if settings["arpa"]:
        ngrams = f"the n-gram {_name(settings['arpa'])}, unchecked for test sentences"
        ngrams += f", and one that was estimated from {text}" * bool(lexicon)
    yield f"Candidate texts came from a beam search with {ngrams}."
    if lexicon and (allowed := lexicon["allowed"]):
        words = " ".join(sentence.text for sentence in data.sentences("test")).split()
        share = sum(map({*allowed}.__contains__, words)) / len(words)
        yield (
            f"The vocabulary was closed to {say_count(len(allowed), 'word')}, which covered "
            f"{share:.0%} of the test sentences' words."
        )
    elif lexicon:
        others = ", but could spell others at a cost" * (not data.alphabet.words)
        yield f"The search kept to {say_count(len(lexicon['words'].split()), 'word')}{others}."
    if name := settings["language_model"]:
        use = "scored the hypotheses at word boundaries during the search"
        use = use if writer["language_model"] else "did not help on validation data, and was unused"
        yield f"The pretrained language model {_name(name)} {use}."


def _llm(llm: Language, data: Brain2TextDataModule) -> Iterator[str]:
    vectors = " and a vector of signal for each word" * llm.neuro_tokens
    yield (
        f"Further candidates came from {_name(llm.name or '')}, with a LoRA adapter of rank "
        f"{llm.rank} that was trained to write sentences from the encoder's greedy text{vectors}."
    )
    if llm.epochs and llm.text_sentences and data.corpus:
        yield (
            f"The adapter was first trained on up to {llm.text_sentences:,} phrases of plain text, "
            "corrupted with the errors that the encoder made on validation data."
        )
    if llm.epochs and llm.adapters == "soup":
        yield "One adapter was trained for each subject, and they were then averaged."


def _name(source: str) -> str:
    """Return a hub's name whole, and of a path on this machine only the end."""
    return Path(source).name if Path(source).is_absolute() else str(source)
