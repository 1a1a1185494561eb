from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from experiments import plain_brain2qwerty as plain
from neurolingua.brain2text import (
    Architecture,
    AsynchronousEncoder,
    Augmentation,
    SynchronousEncoder,
)
from neurolingua.brain2text.data.batches import Batch, Inputs
from neurolingua.brain2text.data.examples import GENERIC
from neurolingua.brain2text.network.augmentation import augment
from neurolingua.brain2text.network.loss import UNKNOWN, ctc_loss, frames_needed, label_frames
from neurolingua.brain2text.network.sensors import flatten_positions
from neurolingua.brain2text.training.finetuning import with_more_subjects
from neurolingua.brain2text.training.optimizer import Muon
from neurolingua.common.storage.configs import find_config, read_config

SMALL = Architecture(conv_width=8, width=16, n_layers=2, projection=7, dropout=0.0)
MERGING = replace(SMALL, virtual_channels=5)
SHAPES = {
    "default": (AsynchronousEncoder, SMALL, False),
    "two labels a frame": (AsynchronousEncoder, replace(SMALL, labels_per_frame=2), False),
    "merger": (AsynchronousEncoder, MERGING, True),
    "merger without positions": (AsynchronousEncoder, MERGING, False),
    "v1": (SynchronousEncoder, replace(MERGING, kind="synchronous"), True),
}


def build(name):
    kind, shape, has_positions = SHAPES[name]
    torch.manual_seed(0)
    encoder = kind(6, 3, 9, 100.0, shape, has_positions)
    with torch.no_grad():
        for tensor in encoder.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.2 * torch.rand_like(tensor)
    return encoder.eval()


def inputs(signals, subjects):
    presses = [torch.arange(3.0, len(signal), 20) for signal in signals]
    lengths = torch.tensor(list(map(len, signals)))
    padded = pad_sequence(signals, True), pad_sequence(presses, True, torch.nan)
    return Inputs(padded[0], lengths, torch.tensor(subjects), padded[1])


def n_parameters(configs, kind, n_subjects, n_classes):
    settings = {}
    for name in configs:
        settings |= read_config(find_config(name, "brain2text"))["model"]["encoder"]
    with torch.device("meta"):
        encoder = kind(306, n_subjects, n_classes, 100.0, Architecture(**settings), True)
    return sum(parameter.numel() for parameter in encoder.parameters())


def test_the_papers_models_have_the_published_sizes():
    assert n_parameters(["paper"], AsynchronousEncoder, 9, 28) == 99_857_705
    assert round(n_parameters(["v1", "v1-paper"], SynchronousEncoder, 19, 30) / 1e6) == 333


@pytest.mark.parametrize("name", ["default", "merger"])
def test_the_encoder_equals_the_plain_implementation(name):
    encoder, signal = build(name), torch.randn(2, 131, 6)
    ours = encoder(inputs(list(signal), [2, 0]))
    theirs = plain.encode(encoder, signal.mT, torch.tensor([2, 0]))
    assert ours.lengths.tolist() == [(131 - 16) // 4 + 1] * 2
    torch.testing.assert_close(
        (ours.logits, ours.early_logits, ours.frames), theirs, atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("length", [5, 70])
def test_batch_mates_change_nothing(name, length):
    encoder, short, long = build(name), torch.randn(length, 6), torch.randn(150, 6)
    alone, together = encoder(inputs([short], [1])), encoder(inputs([short, long], [1, GENERIC]))
    (n,) = alone.lengths
    assert together.lengths[0] == n == alone.logits.shape[1]
    torch.testing.assert_close(together.logits[:1, :n], alone.logits, atol=1e-4, rtol=0)


def test_padding_stays_out_of_training_statistics():
    batch = inputs([torch.randn(60, 6), torch.randn(90, 6)], [0, 1])
    padded = batch._replace(signal=F.pad(batch.signal, (0, 0, 0, 50)))
    first, second = build("default").train(), build("default").train()
    torch.testing.assert_close(
        first(batch).logits[1], second(padded).logits[1, :19], atol=1e-4, rtol=0
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict())


@pytest.mark.parametrize("name", SHAPES)
def test_every_parameter_learns_in_bfloat16_too(name):
    encoder = build(name).train()
    with torch.autocast("cpu", torch.bfloat16):
        encoded = encoder(inputs([torch.randn(60, 6), torch.randn(60, 6)], [0, GENERIC]))
        loss = ctc_loss(encoded.logits, encoded.lengths, torch.tensor([[1, 2, 2], [3, 4, 5]]))
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters())


@pytest.mark.parametrize("name", SHAPES)
def test_a_new_subject_starts_as_the_generic_one(name):
    encoder, signals = build(name), list(torch.randn(2, 60, 6))
    grown = with_more_subjects(encoder, SHAPES[name][1], 4).eval()
    expected = encoder(inputs(signals, [1, GENERIC])).logits
    torch.testing.assert_close(grown(inputs(signals, [1, 3])).logits, expected, atol=1e-4, rtol=0)


def test_the_synchronous_loss_is_the_keys_cross_entropy():
    encoded, keys = build("v1")(inputs([torch.randn(60, 6)], [0])), torch.tensor([[4, 4, 1]])
    expected = F.cross_entropy(encoded.logits[0, ::2, 1:], keys[0] - 1)
    torch.testing.assert_close(ctc_loss(encoded.logits, encoded.lengths, keys), expected)


def test_an_impossible_target_neither_counts_as_zero_nor_spoils_the_others():
    logits, lengths = torch.randn(2, 2, 4, requires_grad=True), torch.tensor([2, 2])
    targets = torch.tensor([[1, 1], [1, 2]])
    loss = ctc_loss(logits, lengths, targets)
    loss.backward()
    assert frames_needed(targets).tolist() == [3, 2]
    torch.testing.assert_close(loss, -logits[1].log_softmax(1)[[0, 1], [1, 2]].mean())
    assert logits.grad.isfinite().all()


def test_frames_take_the_nearest_character_within_reach():
    times = torch.tensor([[20, 30, torch.nan], [torch.nan] * 3])
    labels = label_frames(
        torch.tensor([0.0, 18, 27, 60]), torch.tensor([[5, 7, 0]] * 2), times, 100
    )
    assert labels.tolist() == [[0, 5, 7, 0], [UNKNOWN] * 4]


def test_augmentation_moves_the_times_with_the_signal_and_keeps_padding_silent():
    signals = [torch.zeros(200, 4), torch.zeros(400, 4)]
    signals[0][149:152] = 50
    batch = Batch(
        inputs(signals, [0, 1])._replace(times=torch.tensor([[150.0], [0]])), None, [], []
    )
    lengths = set()
    for seed in range(8):
        torch.manual_seed(seed)
        varied = augment(batch, Augmentation(stretch=0.2, time_mask=0), 100)
        signal, length = varied.inputs.signal[0], int(varied.inputs.lengths[0])
        assert signal[round(float(varied.inputs.times[0, 0]))].min() > 45
        assert not signal[length:].any()
        lengths.add(length)
    assert 160 <= min(lengths) < 200 < max(lengths) <= 240


def test_idle_sentences_are_centred_on_their_own_rest():
    signals = [torch.cat([torch.full((50, 4), -n / 100), torch.ones(n, 4)]) for n in (100, 300)]
    batch = Batch(inputs(signals, [0, 0])._replace(times=torch.zeros(2, 1)), None, [], [])
    settings = Augmentation(offset=0, stretch=0, time_mask=0, idle=1 - 1e-9)
    signal = augment(batch, settings, 100).inputs.signal
    assert signal[:, [0, 60, 200], 0].tolist() == [[0, 2, 0], [0, 4, 4]]


def test_sensors_in_one_place_get_their_own_positions():
    flat = flatten_positions(np.random.default_rng(0).normal(size=(20, 3)).repeat(3, axis=0))
    assert len(np.unique(flat.round(4), axis=0)) == 60
    np.testing.assert_allclose([flat.min(0), flat.max(0)], [[0, 0], [1, 1]])


def test_muon_steps_as_torchs_does():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.zeros(12, 8)) for _ in range(2))
    optimizers = {
        ours: Muon([{"params": [ours], "orthogonal": True}], 0.1, weight_decay=0.1),
        theirs: torch.optim.Muon([theirs], 0.1, 0.1, adjust_lr_fn="match_rms_adamw"),
    }
    for gradient in torch.randn(3, 12, 8):
        for parameter, optimizer in optimizers.items():
            parameter.grad = gradient.clone()
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()
