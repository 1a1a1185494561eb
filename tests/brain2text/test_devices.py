"""What several processes and a GPU's padding must not change, checked on the CPU."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from neurolingua.brain2text import Architecture, AsynchronousEncoder
from neurolingua.brain2text.data.batches import Inputs
from neurolingua.brain2text.network.causal import CausalEncoder
from neurolingua.brain2text.network.layers import MaskedBatchNorm, length_mask
from tests.helpers import ROOT, run_process


def normalise_own_half(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=rank)
    torch.manual_seed(0)
    x, upstream = torch.randn(4, 9, 3, requires_grad=True), torch.randn(4, 9, 3)
    mask, own = length_mask(torch.tensor([9, 2, 5, 7]), 9)[..., None], slice(2 * rank, 2 * rank + 2)
    whole = MaskedBatchNorm(3)
    synced = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
    wanted, got = whole(x, mask), synced(x[own], mask[own])
    torch.testing.assert_close(got, wanted[own])
    torch.testing.assert_close(synced.state_dict(), whole.state_dict())
    (wanted,), (got,) = (
        torch.autograd.grad(wanted, x, upstream),
        torch.autograd.grad(got, x, upstream[own]),
    )
    torch.testing.assert_close(got[own], wanted[own])
    torch.distributed.destroy_process_group()


def test_sync_batchnorm_takes_the_statistics_of_all_processes(tmp_path):
    script = (
        f"from {__name__} import *; import sys; normalise_own_half(int(sys.argv[1]), sys.argv[2])"
    )
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda rank: run_process(
                    "python", "-c", script, rank, tmp_path / "store", cwd=ROOT
                ),
                (0, 1),
            )
        )


@pytest.mark.parametrize("kind", [AsynchronousEncoder, CausalEncoder])
def test_more_padding_changes_no_gradient(kind):
    torch.manual_seed(0)
    encoder = kind(5, 2, 7, 100.0, Architecture(conv_width=8, width=8, n_layers=1, dropout=0))
    lengths = torch.tensor([61, 37])
    signal, gradients = torch.randn(2, 61, 5) * length_mask(lengths, 61)[..., None], []
    for n_more in (0, 19):
        encoded = encoder(Inputs(F.pad(signal, (0, 0, 0, n_more)), lengths, torch.arange(2)))
        loss = encoded.logits[length_mask(encoded.lengths, encoded.logits.shape[1])].sin().mean()
        gradients.append(torch.autograd.grad(loss, [*encoder.parameters()]))
    torch.testing.assert_close(*gradients)
