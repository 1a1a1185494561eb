"""Decoding a stream of 306 channels at 1 kHz on one core, in chunks of 200 ms.

The encoders have random weights, which cost as much as trained ones. Their output is replaced
with simulated frames of sentences and rest, so that the search and the ranking have real work.
"""

import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from experiments.benchmarks.timing import duration, print_row
from neurolingua.brain2text import Alphabet, Architecture, CausalEncoder, Decoder, Search
from neurolingua.brain2text.data.examples import Example
from neurolingua.brain2text.decoding.candidates import CandidateSearch
from neurolingua.brain2text.training.tuning import tune
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.storage.configs import find_config, read_config
from neurolingua.neurodata import PRESETS, ArraySignal
from neurolingua.neurodata.simulators.language import sentences

N_CHANS, SFREQ, CHUNK = 306, 1000, 0.2
ALPHABET = Alphabet()
PAPER = read_config(find_config("paper", "brain2text"))["model"]["encoder"]
# The shape, and the seconds of stream.
CASES = {
    "default size": (Architecture("causal").sized(hours=0), 120),
    "default size from 20 hours of data": (Architecture("causal").sized(hours=20), 30),
    "default size from 60 hours": (Architecture("causal").sized(hours=60), 30),
    "paper's size": (Architecture("causal", **PAPER), 30),
}


def typed_frames(rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield logits of five keys a second, of which about a quarter are misread, and of rest."""
    for text in sentences(rng):
        logits = 2 * rng.standard_normal((5 * len(text) + 75, ALPHABET.n_classes), np.float32)
        keys = 5 * np.arange(len(text))
        logits[:, 0] = 16
        logits[keys, 0] = 3
        logits[keys, ALPHABET.encode(text)] += 5.5
        yield from logits


def make_decoder(shape: Architecture) -> Decoder:
    """Return a decoder with the default preprocessing and search."""
    rng, preprocessing = np.random.default_rng(0), replace(PRESETS["brain2qwerty"], causal=True)
    texts = list(itertools.islice(sentences(rng), 2000))
    input_spec = InputSpec(preprocessing, N_CHANS, None, ("01",), simulated=True)

    def untuned(shape: Architecture) -> Decoder:
        encoder = CausalEncoder(N_CHANS, 1, ALPHABET.n_classes, preprocessing.sfreq, shape)
        return Decoder(encoder.eval(), input_spec, ALPHABET, longest=10)

    val = [Example(ArraySignal(rng.standard_normal((N_CHANS, 50))), 0, text) for text in texts[:8]]
    tiny, search = (
        untuned(Architecture("causal", 8, 8, 1)),
        Search(weight=0.6, bonus=1.5, language_model=None),
    )
    sentence_decoder = tune(tiny, val, CandidateSearch.train(texts, ALPHABET, search), None)
    decoder, frames = replace(untuned(shape), sentence_decoder=sentence_decoder), typed_frames(rng)

    def overwrite(_head: object, _input: object, logits: torch.Tensor) -> torch.Tensor | None:
        if next(is_final):  # the head guesses before the Conformer too
            return torch.from_numpy(np.array([[next(frames) for _ in logits[0]]]))
        return None

    is_final = itertools.cycle([False, True])
    decoder.network.head.register_forward_hook(overwrite)
    return decoder


def resident_megabytes() -> float:
    """Return the process's memory now, on Linux."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(name: str, shape: Architecture, seconds: float) -> None:
    """Print the speed and the CPU time per chunk and, for a long stream, their course."""
    stream = make_decoder(shape).stream(SFREQ, subject="01")
    noise = 1e-13 * np.random.default_rng(1).standard_normal((50, N_CHANS, round(CHUNK * SFREQ)))
    times, memory, n_sentences = np.zeros(round(seconds / CHUNK)), [], 0
    for at in range(len(times)):
        start = time.process_time()
        n_sentences += len(stream.push(noise[at % len(noise)]).sentences)
        times[at] = 1000 * (time.process_time() - start)
        if (at + 1) % (len(times) // 6) == 0:
            memory.append(resident_megabytes())
    median, high = np.quantile(times, [0.5, 0.99])
    work = (
        f"Stream on one core, {name}, {n_sentences} sentences, {stream.lookahead:.3f} s ahead; "
        f"a chunk takes {median:.1f} ms, 99% within {high:.1f} ms"
    )
    total = times.sum() / 1000
    cells = duration(seconds), duration(total), f"{seconds / total:.1f}x"
    print_row(work, "Real time", *cells, "", f"{max(memory) / 1000:.2f} GB")
    if seconds >= 3600:
        medians = np.median(times.reshape(6, -1), axis=1).round(1).tolist()
        print_row(f"… every 10 min: {medians} ms a chunk, {np.round(memory, 1).tolist()} MB")


def run(long: bool = False) -> None:
    """Time each size; if ``long``, the default one for an hour."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for at, (name, (shape, seconds)) in enumerate(CASES.items()):
        measure(name, shape, 3600 if long and not at else seconds)
    torch.set_num_threads(n_threads)
