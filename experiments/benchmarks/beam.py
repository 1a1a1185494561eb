"""CTC beam search against flashlight-text with KenLM, on simulated outputs for real sentences."""

import math
import resource
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from rapidfuzz.distance import Levenshtein
from scipy.special import log_softmax

from experiments.benchmarks.timing import DATA, duration, print_row, race
from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.decoding.arpa import read_arpa, write_arpa
from neurolingua.brain2text.decoding.candidates import CandidateSearch
from neurolingua.brain2text.decoding.lexicon import Lexicon
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.search import BeamSearch, Weights
from neurolingua.brain2text.network.encoder import FRAME_RATE, Encoded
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


def make_lexicon_peer(path: Path, search: BeamSearch) -> Decode:
    """Return flashlight's decoder with the words of ``search``, whose n-gram is in ``path``."""
    words, weight = search.lexicon.vocabulary.words, search.weights.word_ngram * math.log(10)
    model = KenLM(str(path), Dictionary([*words, "<unk>"]))
    trie, start = flashlight.Trie(ALPHABET.n_classes, ALPHABET.space), model.start(False)
    for index, word in enumerate(words):
        trie.insert(ALPHABET.encode(f"{word} ").tolist(), index, model.score(start, index)[1])
    trie.smear(flashlight.SmearingMode.MAX)
    options = flashlight.LexiconDecoderOptions(
        beam_size=search.settings.width,
        beam_size_token=ALPHABET.n_classes,
        beam_threshold=THRESHOLD,
        lm_weight=weight,
        word_score=search.weights.words,
        unk_score=-math.inf,
        sil_score=0.0,
        log_add=True,
        criterion_type=flashlight.CriterionType.CTC,
    )
    decoder = flashlight.LexiconDecoder(
        options, trie, model, ALPHABET.space, BLANK, len(words), [], False
    )
    space = np.log(np.eye(ALPHABET.n_classes, dtype=np.float32)[ALPHABET.space] + 1e-30)

    def decode(frames: np.ndarray) -> str:
        frames = np.vstack([frames, space])  # it ends a word only at a space
        best = decoder.decode(frames.ctypes.data, *frames.shape)[0]
        return " ".join(words[index] for index in best.words if index >= 0)

    return decode


def compare(work: str, peer: Decode, search: BeamSearch, items: dict[str, np.ndarray]) -> None:
    """Race both decoders over the frames of some texts, and give their error rates in the row."""
    rate, split = ("WER", str.split) if search.lexicon else ("CER", str)
    decoders: dict[str, Decode] = {
        "greedy": lambda frames: ALPHABET.collapse(frames.argmax(axis=1)),
        "peer": peer,
        "ours": lambda frames: search(frames)[0],
    }

    def error_rate(name: str) -> float:
        edits = (
            Levenshtein.distance(split(decoders[name](x)), split(text)) for text, x in items.items()
        )
        return sum(edits) / sum(len(split(text)) for text in items)

    rates = ", ".join(f"{name} {error_rate(name):.3f}" for name in decoders)
    sides = (partial(error_rate, name) for name in ("peer", "ours"))
    race(f"{work} ({rate}: {rates})", "flashlight-text", *sides, rounds=0)  # those warmed up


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
        search = BeamSearch(ngram, settings, Weights(ngram=WEIGHT))
        compare(work, make_peer(model, search), search, items)
    corpus = [ALPHABET.normalise(line.partition("|")[2]) for line in transcripts]
    with_lexicon(corpus, harvard[:40], rng)
    with_language_model(corpus, harvard[:10], rng)


def with_language_model(corpus: list[str], sentences: list[str], rng: np.random.Generator) -> None:
    """Find the default decoder's candidates, one sentence at a time as `decode` does."""
    finder = CandidateSearch.train(corpus, ALPHABET, Search())
    weights = Weights(ngram=0.3, characters=1, words=1, word_ngram=0.7, unknown=-0.4)
    guided = Weights(ngram=0.05, characters=1, words=1, word_ngram=0.1, language_model=1.2)
    finder = replace(finder, search=finder.search.weighted(weights), guided=guided)
    frames = [simulate(text, "flat", rng) for text in map(ALPHABET.normalise, sentences)]
    start = time.process_time()
    for rows in map(torch.from_numpy, frames):
        finder(Encoded(rows[None], torch.tensor([len(rows)]), rows[None]))
    used, seconds = time.process_time() - start, sum(map(len, frames)) / FRAME_RATE
    work = f"The default search, {seconds:.0f} s of flat simulated frames, by CPU time"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print_row(
        work,
        "real time",
        *map(duration, (seconds, used)),
        f"{seconds / used:.1f}x",
        "",
        f"{peak:.2f} GB",
    )


def with_lexicon(corpus: list[str], sentences: list[str], rng: np.random.Generator) -> None:
    """Give both CMUdict's words and a word trigram of the transcripts, and no way out."""
    search = CandidateSearch.train(corpus, ALPHABET, Search(language_model=None)).search
    words = search.lexicon.ngram
    search = replace(search, lexicon=Lexicon(words, ALPHABET, words.alphabet.words))
    search = search.weighted(Weights(word_ngram=0.7, words=3))
    with tempfile.TemporaryDirectory() as scratch:
        write_arpa(words, path := Path(scratch) / "words.arpa")
        peer = make_lexicon_peer(path, search)
    for shape in SHAPES:
        items = {text: simulate(text, shape, rng) for text in map(ALPHABET.normalise, sentences)}
        size = f"{len(words.alphabet.words):,} words"
        work = f"Beam search, {size}, {len(items)} {shape} simulated sentences"
        compare(work, peer, search, items)
