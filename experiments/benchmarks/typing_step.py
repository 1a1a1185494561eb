"""Brain2Qwerty's training step, with and without the LLM, against the plain implementation.

Signals and weights are random. The LLM has the shape of SmolLM2-135M.
"""

import tempfile
from collections.abc import Callable, Sequence
from types import SimpleNamespace

import numpy as np
import tokenizers
import torch
import torch.nn.functional as F
import transformers

from experiments import plain_brain2qwerty as plain
from experiments.benchmarks.timing import race
from neurolingua.brain2text import Alphabet, Architecture, AsynchronousEncoder, Brain2TextModule
from neurolingua.brain2text.data.batches import Batch, collate, shuffled_buckets
from neurolingua.brain2text.data.examples import Example
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.network.llm.neuro_tokens import find_words, pair_words
from neurolingua.brain2text.settings import Language
from neurolingua.brain2text.training.module import LOSS_WEIGHTS
from neurolingua.common.training.hardware import default_precision
from neurolingua.neurodata import ArraySignal
from neurolingua.neurodata.simulators.language import sentences

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PEER = "Plain Brain2Qwerty"
ALPHABET, BATCH = Alphabet(), 8
SAMPLES_PER_KEY, MARGINS, ERROR_RATE = 20, 85, 0.25

Losses = dict[str, torch.Tensor]


def make_texts(n: int, rng: np.random.Generator) -> list[str]:
    """Return generated sentences of 5 to 12 words, as the paper's are."""
    words = (word for sentence in sentences(rng) for word in sentence.split())
    return [" ".join(next(words) for _ in range(rng.integers(5, 13))) for _ in range(n)]


def write_llm(folder: str, texts: Sequence[str]) -> None:
    """Write the random LLM, with a tokenizer in which a known word is one token."""
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator([*texts, *["CTC: MEG: Output:"] * 9], 49_152, special_tokens=["<e>"])
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pairs._tokenizer, eos_token="<e>"
    )
    wrapped.save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=49_152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    transformers.logging.disable_progress_bar()
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def plant(logits: torch.Tensor, texts: Sequence[str]) -> torch.Tensor:
    """Make the greedy path spell each text with a trained encoder's share of errors."""
    path = torch.zeros(logits.shape[:2], dtype=torch.int64)
    for row, text in zip(path, texts, strict=True):
        labels, rng = ALPHABET.encode(text), np.random.default_rng(len(text))
        is_wrong = (rng.random(len(text)) < ERROR_RATE) & (labels != ALPHABET.space)
        labels[is_wrong] = rng.integers(1, ALPHABET.space, is_wrong.sum())
        row[8 : 8 + 5 * len(text) : 5] = torch.from_numpy(labels)
    return logits + 20 * F.one_hot(path, ALPHABET.n_classes).to(logits)


def make_batch(texts: Sequence[str], rng: np.random.Generator) -> Batch:
    """Return a batch of 306 random channels, as long as typing ``texts`` takes."""
    shapes = [(306, MARGINS + SAMPLES_PER_KEY * len(text)) for text in texts]
    signals = [ArraySignal(rng.standard_normal(shape, np.float32)) for shape in shapes]
    examples = [Example(s, rng.integers(9), t, t) for s, t in zip(signals, texts, strict=True)]
    batch = collate(examples, [], ALPHABET)
    inputs = batch.inputs._make(t.to(DEVICE) for t in batch.inputs)
    return batch._replace(inputs=inputs, targets=batch.targets.to(DEVICE))


def our_losses(module: Brain2TextModule, encoder: AsynchronousEncoder, batch: Batch) -> Losses:
    """Return the losses as the module computes them."""
    encoded = encoder(batch.inputs)
    return module.losses(encoded._replace(logits=plant(encoded.logits, batch.texts)), batch, 0)


def plain_losses(module: Brain2TextModule, encoder: AsynchronousEncoder, batch: Batch) -> Losses:
    """Return the same losses by the plain implementation."""
    signal, lengths, subjects, _ = batch.inputs
    logits, early, frames = plain.encode(encoder, signal.mT.contiguous(), subjects)
    logits, sizes = plant(logits, batch.texts), (batch.targets > 0).sum(1)
    final, aux = (
        F.ctc_loss(x.log_softmax(2).transpose(0, 1), batch.targets, (lengths - 12) // 4, sizes)
        for x in (logits, early)
    )
    reader = module.reader
    language = plain.language_losses(reader, logits, frames, batch.texts) if reader else ()
    return dict(zip(LOSS_WEIGHTS, (0.3 * final + 0.7 * aux, *language), strict=False))


def race_steps(texts: Sequence[str], n_batches: int, llm: str | None = None) -> None:
    """Train on the same sentences: in buckets, and in random batches. The peer is float32."""
    rng, shape = np.random.default_rng(0), Architecture(virtual_channels=270).sized(hours=0)
    encoder = AsynchronousEncoder(306, 9, ALPHABET.n_classes, 100.0, shape, True).to(DEVICE)
    encoder.sensors.positions.uniform_()
    settings = Language(llm, 2, "q_proj,k_proj,v_proj,o_proj", align_from=0, read_from=0)
    module = Brain2TextModule(llm=settings, early_weight=0.7)
    module.decoder = SimpleNamespace(alphabet=ALPHABET)  # all that its losses ask of one
    if llm:
        module.reader = LlmDecoder(settings, encoder.width, ALPHABET).place(torch.device(DEVICE))
    parameters = [*encoder.parameters(), *module.parameters()]

    def steps(groups: Sequence[Sequence[int]], tuned: bool, bf16: bool) -> Callable[[], None]:
        optimizer = torch.optim.AdamW(parameters, 1e-6, fused=tuned or None)
        batches = [make_batch([texts[at] for at in group], rng) for group in groups]

        def run() -> None:
            for batch in batches:
                with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16):
                    losses = (our_losses if tuned else plain_losses)(module, encoder, batch)
                optimizer.zero_grad()
                sum(LOSS_WEIGHTS[name] * loss for name, loss in losses.items()).backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
            if DEVICE == "cuda":
                torch.cuda.synchronize()

        return run

    buckets = sorted(
        shuffled_buckets(tuple(map(len, texts)), BATCH, (0,)), key=lambda b: len(texts[b[0]])
    )
    chosen = [buckets[(2 * at + 1) * len(buckets) // (2 * n_batches)] for at in range(n_batches)]
    mixed = rng.permutation(np.concatenate(chosen)).reshape(n_batches, -1)
    for bf16 in (False, True)[: 1 + (default_precision(DEVICE) == "bf16-mixed")]:
        how = "three losses" if llm else "CTC alone", DEVICE, "bf16" if bf16 else "fp32"
        work = f"Brain2Qwerty, {n_batches} steps of {BATCH} sentences, {', '.join(how)}"
        race(work, PEER, steps(mixed, False, False), steps(chosen, True, bf16), rounds=1)


def race_alignment(texts: Sequence[str]) -> None:
    """Cut frames into words, average them, and pair them with targets."""
    lengths = torch.tensor([(MARGINS + SAMPLES_PER_KEY * len(text) - 12) // 4 for text in texts])
    paths = plant(torch.zeros(len(texts), int(lengths.max()), ALPHABET.n_classes), texts).argmax(2)
    frames = torch.randn(*paths.shape, 96)
    targets = [torch.randn(len(text.split()), 96) for text in texts]

    def theirs() -> None:
        for path, own, wanted in zip(paths, frames, targets, strict=True):
            vectors = [own[run].mean(0) for run in plain.find_words(path, ALPHABET.space)]
            wanted[plain.first_matches(torch.stack(vectors), wanted)]

    def ours() -> None:
        is_in_word, sizes, counts = find_words(paths == ALPHABET.space, lengths)
        means = torch.segment_reduce(frames[is_in_word], "mean", lengths=sizes)
        pair_words(list(means.split(counts.tolist())), targets)

    race(f"Segmenting and DTW, {len(texts)} sentences", PEER, theirs, ours, rounds=5)


def run() -> None:
    """Race the alignment at the paper's batch size, and then whole steps."""
    texts = make_texts(512, np.random.default_rng(0))
    race_alignment(texts[:64])
    race_steps(texts, 4)
    with tempfile.TemporaryDirectory() as folder:
        write_llm(folder, texts)
        race_steps(texts, 2, folder)
