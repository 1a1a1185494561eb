"""CTC beam search against flashlight-text with KenLM, on simulated outputs for real sentences."""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from rapidfuzz.distance import Levenshtein
from scipy.special import log_softmax

from experiments.benchmarks.timing import DATA, race
from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.decoding.arpa import read_arpa, write_arpa
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.search import BeamSearch, Weights
from neurolingua.brain2text.settings import Search

ALPHABET = Alphabet()
WIDTH = 50
WEIGHT = 0.3
THRESHOLD = 50.0  # flashlight also drops what is this far behind; torchaudio's default
FRAMES_PER_CHARACTER = 6
# The scale of the logits, and the lead of the blank between keys.
SHAPES = {"peaky": (2.0, 8.0), "flat": (1.2, 4.5)}
# The shape, sentences per item, items, and labels tried per frame.
CASES = [
    ("peaky", 1, 40, 5),
    ("flat", 1, 40, 5),
    ("peaky", 10, 4, 5),
    ("flat", 10, 4, 5),
    ("flat", 1, 10, None),
]

Decode = Callable[[np.ndarray], str]


def simulate(text: str, shape: str, rng: np.random.Generator) -> np.ndarray:
    """Return (n_frames, n_classes) log-probabilities whose greedy CER is about 0.3."""
    scale, lead = SHAPES[shape]
    logits = rng.standard_normal((FRAMES_PER_CHARACTER * len(text), ALPHABET.n_classes))
    keys = FRAMES_PER_CHARACTER * np.arange(len(text))
    keys += rng.integers(FRAMES_PER_CHARACTER - 1, size=len(text))
    logits[:, BLANK] = lead
    logits[keys, BLANK] = 1.5  # mostly among the best labels; flashlight drops it otherwise
    logits[keys, ALPHABET.encode(text)] += 2.55
    return log_softmax(scale * logits, axis=1).astype(np.float32)


def make_peer(model: KenLM, search: BeamSearch) -> Decode:
    """Return flashlight's decoder with the settings of ``search``."""
    options = flashlight.LexiconFreeDecoderOptions(
        beam_size=search.settings.width,
        beam_size_token=1 + search.settings.max_labels,  # it counts the blank
        beam_threshold=THRESHOLD,
        lm_weight=search.weights.ngram * math.log(10),  # KenLM scores in log10
        sil_score=0.0,
        log_add=True,
        criterion_type=flashlight.CriterionType.CTC,
    )
    decoder = flashlight.LexiconFreeDecoder(options, model, ALPHABET.space, BLANK, [])

    def decode(frames: np.ndarray) -> str:
        results = decoder.decode(frames.ctypes.data, *frames.shape)
        return ALPHABET.collapse(np.array(results[0].tokens))

    return decode


def compare(work: str, model: KenLM, search: BeamSearch, items: dict[str, np.ndarray]) -> None:
    """Race both decoders over the frames of some texts, and give their CERs in the row."""
    decoders: dict[str, Decode] = {
        "greedy": lambda frames: ALPHABET.collapse(frames.argmax(axis=1)),
        "peer": make_peer(model, search),
        "ours": lambda frames: search(frames)[0],
    }

    def error_rate(name: str) -> float:
        edits = (Levenshtein.distance(decoders[name](x), text) for text, x in items.items())
        return sum(edits) / sum(map(len, items))

    rates = ", ".join(f"{name} {error_rate(name):.3f}" for name in decoders)
    peer, ours = (partial(error_rate, name) for name in ("peer", "ours"))
    race(f"{work} (CER: {rates})", "flashlight-text", peer, ours, rounds=0)  # those warmed up


def run() -> None:
    """Decode Harvard sentences with a 6-gram of LJSpeech's transcripts, from one ARPA file."""
    folder = DATA / "text"
    transcripts, harvard = (
        (folder / name).read_text(encoding="utf-8").splitlines()
        for name in ("ljs_audio_text_train_filelist.txt", "harvsents.txt")
    )
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "characters.arpa"
        write_arpa(NGram.train([line.partition("|")[2] for line in transcripts], ALPHABET), path)
        ngram = read_arpa(path, ALPHABET)
        model = KenLM(str(path), Dictionary(["<blank>", *ALPHABET.letters, "|"]))

    rng = np.random.default_rng(0)
    for shape, n_joined, n_items, max_labels in CASES:
        groups = np.reshape(harvard[: n_items * n_joined], (n_items, n_joined))
        texts = [ALPHABET.normalise(" ".join(group)) for group in groups]
        items = {text: simulate(text, shape, rng) for text in texts}
        work = (
            f"Beam search, {n_items} x {np.mean([len(x) for x in items.values()]):.0f} "
            f"{shape} simulated frames, {max_labels or 'all'} labels"
        )
        settings = Search(width=WIDTH, max_labels=max_labels or ALPHABET.space)
        compare(work, model, BeamSearch(ngram, settings, Weights(ngram=WEIGHT)), items)
