"""The GPU memory of ``brain2text fit --config paper``: ``python -m experiments.llm_memory``.

It adds up what Qwen3-4B needs, and checks the same sums against a small Qwen3 with random weights.
That runs on the CPU, on Linux, with a GPU's number formats: frozen weights in bfloat16, adapters in
float32, and autocast. The encoder is measured at its full size, on a short batch.
"""

import argparse
import itertools
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import torch

from experiments.tiny import write_tiny_model
from neurolingua.brain2text.data.batches import _SAMPLES_PER_PASS, Inputs
from neurolingua.brain2text.network.encoder import AsynchronousEncoder
from neurolingua.brain2text.network.llm.model import _MAX_TOKENS, LLM
from neurolingua.brain2text.settings import Architecture, Language
from neurolingua.common.storage.configs import find_config, read_config

PAPER = read_config(find_config("paper", "brain2text"))
SETTINGS = Language(**PAPER["model"]["llm"])
SFREQ, N_CHANS, N_SUBJECTS, N_CLASSES = 100, 306, 20, 29
N_LABEL_TOKENS = 12  # of "CTC: ", "MEG: " and "Output: "


@dataclass(frozen=True)
class Qwen3:
    """The sizes of a Qwen3 with tied embeddings, by default Qwen3-4B's. Memory is in bytes."""

    hidden_size: int = 2560
    intermediate_size: int = 9728
    num_hidden_layers: int = 36
    num_attention_heads: int = 32
    num_key_value_heads: int = 8
    head_dim: int = 128
    vocab_size: int = 151_936

    @property
    def widths(self) -> tuple[int, int, int, int]:
        """Of the residual stream, the queries, the keys or values, and the MLP."""
        q, kv = (n * self.head_dim for n in (self.num_attention_heads, self.num_key_value_heads))
        return self.hidden_size, q, kv, self.intermediate_size

    def frozen(self) -> int:
        """Return the size of the weights in bfloat16."""
        h, q, kv, mlp = self.widths
        return 2 * h * (self.vocab_size + self.num_hidden_layers * (2 * q + 2 * kv + 3 * mlp))

    def adapter(self, rank: int) -> int:
        """Return the size of a LoRA adapter on all seven projections, in float32."""
        h, q, kv, mlp = self.widths
        return 4 * rank * self.num_hidden_layers * (7 * h + 2 * q + 2 * kv + 3 * mlp)

    def activations(self, rank: int, n_tokens: int) -> int:
        """Return what the layers keep for the backward pass."""
        h, q, kv, mlp = self.widths
        norms, attention = 4 * (2 * h + q + kv), 2 * (2 * q + 2 * kv)
        gating, adapters = 2 * 3 * mlp, 2 * (2 * h + mlp + 7 * rank)
        per_token = self.num_hidden_layers * (norms + attention + gating + adapters)
        return n_tokens * per_token + self.adapter(rank) // 2  # autocast's copy of the adapter

    def logits(self, n_answer_tokens: int) -> int:
        """Return the peak of the loss: log-probabilities and three gradients, in float32."""
        return 16 * self.vocab_size * n_answer_tokens

    def search(self, n_beams: int, n_tokens: int) -> int:
        """Return the keys and values of all beams, and one step's scores in their copies."""
        cache = 2 * 2 * self.num_hidden_layers * self.widths[2] * n_tokens
        return n_beams * (cache + 20 * self.vocab_size)


def saved_bytes(forward: Callable[[], Any], weights: torch.nn.Module) -> int:
    """Return the memory that ``forward`` keeps for the backward pass, besides the ``weights``."""
    sizes = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        output = forward()  # noqa: F841 (it keeps the addresses apart)
    own = {parameter.untyped_storage().data_ptr() for parameter in weights.parameters()}
    return sum(size for address, size in sizes.items() if address not in own)


def peak_bytes(work: Callable[[], Any]) -> int:
    """Return the most memory that torch has allocated at once for ``work``."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def resident(field: str) -> int:
    """Return a field of this process's memory status."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def load_as_for_a_gpu(folder: Path) -> LLM:
    """Load the model as a machine with CUDA does, and leave it in that precision."""
    with mock.patch("torch.cuda.is_available", return_value=True):
        llm = LLM(str(folder))
    llm._is_placed = True
    return llm


def check(small: Qwen3, rank: int, folder: Path) -> dict[str, tuple[int, int]]:
    """Return the sum and the measurement of each part, for a small model."""
    write_tiny_model(folder, **asdict(small), tie_word_embeddings=True, dtype="bfloat16")
    load_as_for_a_gpu(folder)  # the imports take memory too
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, llm = resident("VmRSS"), load_as_for_a_gpu(folder)
    for parameter in llm.model.parameters():
        parameter.view(-1)[::1024].sum()  # touches every page, as copying to a GPU does
    rows = {"host memory on loading": (small.frozen(), resident("VmHWM") - before)}
    llm.add_adapter(rank, SETTINGS.targets)
    rows["adapter"] = small.adapter(rank), sum(tensor.nbytes for tensor in llm.adapter.values())

    n_rows, n_prompt, n_answer = 8, 50, 15
    prompts = [*torch.randn(n_rows, n_prompt, small.hidden_size, dtype=torch.bfloat16)]

    @torch.autocast("cpu", torch.bfloat16)
    def loss() -> torch.Tensor:
        return llm.loss(prompts, ["x" * (n_answer - 1)] * n_rows, SETTINGS.label_smoothing)

    kept = small.activations(rank, n_rows * (n_prompt + n_answer - 1))
    logits = small.logits(n_rows * n_answer)
    rows["activations"] = kept, saved_bytes(loss, llm.model) - logits // 4
    rows["peak of a step"] = kept + logits, peak_bytes(lambda: loss().backward())
    with torch.no_grad():
        peak = peak_bytes(lambda: llm.propose(llm.read(prompts[:1]), SETTINGS.beams))
    rows["peak of a search"] = small.search(SETTINGS.beams, n_prompt + _MAX_TOKENS), peak
    return rows


def measure_encoder() -> tuple[int, float]:
    """Return the size of the paper's encoder, and its activations per second of signal."""
    shape = Architecture(**PAPER["model"]["encoder"]).sized(hours=0)
    encoder = AsynchronousEncoder(N_CHANS, N_SUBJECTS, N_CLASSES, SFREQ, shape)

    @torch.autocast("cpu", torch.bfloat16)
    def forward(n: int) -> Any:
        lengths, subjects = torch.full((n,), 2 * SFREQ), torch.zeros(n, dtype=torch.int64)
        return encoder(Inputs(torch.randn(n, 2 * SFREQ, N_CHANS), lengths, subjects))

    one, two = (saved_bytes(lambda n=n: forward(n), encoder) for n in (1, 2))
    return sum(parameter.nbytes for parameter in encoder.parameters()), (two - one) / 2


def budget(n_characters: int, seconds: float) -> dict[str, dict[str, float]]:
    """Return the parts of each stage, if every sentence of a batch is this long.

    A garbled guess is given a token per character, the answer one per three, and a word five.
    """
    qwen, (encoder, per_second) = Qwen3(), measure_encoder()
    n_prompt, n_answer = N_LABEL_TOKENS + n_characters + n_characters // 5, n_characters // 3
    adapter, batch = qwen.adapter(SETTINGS.rank), SETTINGS.batch_size
    n_searched = int(_SAMPLES_PER_PASS / SFREQ / 3)  # a pass holds most sentences if they last 3 s
    always = {"frozen LLM": qwen.frozen(), "encoder": encoder}
    return {
        "Encoder": always
        | {
            "adapter": adapter,
            "encoder's average, bfloat16 copy, gradients, DDP buckets, AdamW": 5.5 * encoder,
            "activations": per_second * PAPER["data"]["batch_size"] * seconds * 1.2,  # stretched
        },
        "Adapters": always
        | {
            "adapter, gradients, DDP buckets, AdamW": 5 * adapter,
            "activations": qwen.activations(SETTINGS.rank, batch * (n_prompt + n_answer)),
            "logits": qwen.logits(batch * n_answer),
        },
        "Decoding": always
        | {
            "beams": qwen.search(n_searched * SETTINGS.beams, n_prompt + max(n_prompt, _MAX_TOKENS))
        },
    }


def main() -> None:
    """Print the check, and then the sums for Qwen3-4B."""
    parser = argparse.ArgumentParser(prog="python -m experiments.llm_memory", description=__doc__)
    parser.add_argument("--characters", type=int, default=68, help="of the longest sentence")
    parser.add_argument("--seconds", type=float, default=30, help="that it takes to type")
    args = parser.parse_args()
    print("| Small model | Sum, MB | Measured, MB |\n|---|---|---|")
    with TemporaryDirectory() as scratch:
        rows = check(Qwen3(160, 608, 12, 4, 1, 64), 8, Path(scratch, "model"))
    for name, (summed, measured) in rows.items():
        print(f"| {name} | {summed / 1e6:.1f} | {measured / 1e6:.1f} |")
    print("\n| Stage with Qwen3-4B | GB | Of which |\n|---|---|---|")
    for stage, parts in budget(args.characters, args.seconds).items():
        listed = "; ".join(f"{name} {size / 1e9:.1f}" for name, size in parts.items())
        print(f"| {stage} | {sum(parts.values()) / 1e9:.1f} | {listed} |")


if __name__ == "__main__":
    main()
