"""SHINE's training step against the plain implementation, on random tensors."""

from collections.abc import Callable

import torch

from experiments.benchmarks.timing import race
from experiments.plain_shine import PlainShine, plain_loss
from neurolingua.common.network.allocator import keep_freed_memory
from neurolingua.common.training.hardware import default_precision
from neurolingua.common.training.module import compiled
from neurolingua.shine.network.loss import shine_loss
from neurolingua.shine.network.shine import Shine

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = ((8, 64, 1920), (32, 64, 128), (8, 204, 640))  # the paper's, short windows, and MEG


def make_step(
    shape: tuple[int, int, int], tuned: bool, bf16: bool = False, compile: bool = False
) -> Callable[[], None]:
    """Return a function that does one forward pass, backward pass, clipping and update."""
    batch, n_chans, n_times = shape
    signal, target = (torch.randn(batch, rows, n_times, device=DEVICE) for rows in (n_chans, 11))
    network = (Shine if tuned else PlainShine)(n_chans).to(DEVICE)
    optimizer = torch.optim.AdamW(network.parameters(), 3e-4, fused=tuned or None)

    def loss() -> torch.Tensor:
        return (shine_loss if tuned else plain_loss)(network(signal), target)

    forward = compiled(loss) if compile else loss

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16):
            value = forward()
        optimizer.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimizer.step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return step


def run(compile: bool = False) -> None:
    """Race in float32 and, where that is the default, in bfloat16. The peer is always float32."""
    keep_freed_memory()  # as in training; it serves both sides
    has_bf16 = default_precision(DEVICE) == "bf16-mixed"
    for shape in SHAPES:
        for bf16 in (False, True)[: 1 + has_bf16]:
            torch.compiler.reset()
            how = ("bf16" if bf16 else "fp32") + ", compiled" * compile
            work = f"SHINE step, {' x '.join(map(str, shape))}, {DEVICE}, {how}"
            steps = make_step(shape, False), make_step(shape, True, bf16, compile)
            race(work, "Plain SHINE, fp32", *steps, rounds=5)
