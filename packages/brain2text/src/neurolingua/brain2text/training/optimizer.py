"""The optimiser, and its learning rate over time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from neurolingua.neurodata.recordings.windows import grouped

_FIRST, _LAST = 0.01, 0.00125  # shares of the peak rate
_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_MIN_WIDTH = 32  # of a matrix that Muon steps


def group_parameters(
    module: nn.Module, lr: float, shared_rate: float, uses_muon: bool
) -> list[dict[str, Any]]:
    """Group a `Brain2TextModule`'s parameters by their rate, and by whether they suit Muon.

    All but the subjects' own layers learn at ``shared_rate`` times ``lr``. Muon suits the
    matrices between the encoder's hidden layers.
    """
    groups = defaultdict(list)
    for name, parameter in module.named_parameters():
        is_hidden = name.startswith("learner.") and not name.startswith("learner.sensors.")
        is_matrix = parameter.ndim > 1 and min(parameter.shape[:2]) >= _MIN_WIDTH
        rate = lr if name.startswith("learner.sensors.own_") else lr * shared_rate
        if parameter.requires_grad or name.startswith("reader."):  # as stored runs have them
            groups[rate, uses_muon and is_hidden and is_matrix].append(parameter)
    return [{"params": p, "lr": rate, "orthogonal": flag} for (rate, flag), p in groups.items()]


def warm_cosine(optimizer: Optimizer, n_warmup: int, n_steps: int) -> OptimizerLRScheduler:
    """Raise the rate linearly for ``n_warmup`` steps, then lower it along a cosine."""

    def share(step: int) -> float:
        if step < n_warmup:
            return _FIRST + (1 - _FIRST) * step / n_warmup
        progress = min(1, (step - n_warmup) / max(1, n_steps - n_warmup))
        return _LAST + (1 - _LAST) * (1 + math.cos(math.pi * progress)) / 2

    scheduler = LambdaLR(optimizer, share)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class Muon(AdamW):
    """AdamW, but orthogonalised momentum (Jordan et al., 2024) for groups marked ``orthogonal``.

    ``torch.optim.Muon`` takes no convolutions, and computes in bfloat16, which many CPUs
    only emulate.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("orthogonal"):
                self._step_matrices(group["params"], group["lr"], group["weight_decay"])
        super().step()
        return loss

    def _step_matrices(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        for matrices in grouped(parameters, lambda matrix: matrix.shape).values():
            updates = orthogonalise(torch.stack([self._look_ahead(m) for m in matrices]))
            size = 0.2 * max(updates.shape[1:]) ** 0.5  # that of AdamW's usual update
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - lr * weight_decay).sub_(update.reshape_as(matrix), alpha=lr * size)
                matrix.grad = None  # so AdamW passes it over

    def _look_ahead(self, matrix: Tensor) -> Tensor:
        assert matrix.grad is not None
        state = self.state[matrix]
        if not state:  # AdamW expects a step in every state that it loads
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(matrix)}
        momentum = state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
        return matrix.grad.lerp(momentum, _MOMENTUM).flatten(1)


def orthogonalise(x: Tensor) -> Tensor:
    """Bring the singular values of ``(n, rows, columns)`` matrices near 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalise(x.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
