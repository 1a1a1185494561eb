"""The stand-in refuses what CUDA refuses, and counts where it waits. A card checks both."""

import pytest
import torch
import torch.nn.functional as F

from tests.gpu.stand_in import waits_of

MIXES = [
    "x + host",
    "host @ x",
    "torch.cat([x, host])",
    "torch.stack([x.sum(), host.sum()])",
    "host.sum().add_(x.sum())",
    "host[index]",
    "x.gather(0, index.cpu()[None])",
    "x.__setitem__(index, host)",
    "torch.nn.Linear(3, 3)(x)",
    "torch.nn.Linear(3, 3).cuda()(host)",
    "torch.autograd.grad(x.requires_grad_().sum(), x)[0] * host",
    "x.numpy()",
]
WAITS = [
    "x.sum().item()",
    "bool(x.sum())",
    "x.tolist()",
    "x.cpu()",
    "host.to(x)",
    "host.copy_(x)",
    "torch.tensor([1], device='cuda')",
    "x.nonzero()",
    "index.unique()",
    "x[x > 0]",
    "x[[0, 1]]",
    "x[host[0].long()]",
    "x.repeat_interleave(index, dim=0)",
    "F.ctc_loss(x[:, None], index[None, 1:], [3], [2])",
]
FREE = [
    "x * host.sum()",
    "x[index]",
    "x.__setitem__(x > 0, 0)",
    "host.to('cuda', non_blocking=True) + x",
    "x.repeat_interleave(2)",
    "x.repeat_interleave(index, dim=0, output_size=3)",
    "F.one_hot(index, 3)",
    "host.sum().item()",
]


@pytest.fixture
def names(stand_in):
    x, index = torch.ones(3, 3, device="cuda"), torch.arange(3, device="cuda")
    return {"torch": torch, "F": F, "x": x, "host": torch.ones(3, 3), "index": index}


@pytest.mark.parametrize("code", MIXES)
def test_devices_do_not_mix(names, code):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        eval(code, names)


@pytest.mark.parametrize("code", WAITS + FREE)
def test_waiting_is_noticed(stand_in, names, code):
    with waits_of(stand_in) as waits:
        eval(code, names)
    assert bool(waits) == (code in WAITS)
