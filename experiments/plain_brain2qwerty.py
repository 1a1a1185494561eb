"""Brain2Qwerty v2 as one would first write it down from the paper, on our modules' weights.

It applies the input layers one by one, masks no padding, loops over frames, words and DTW
cells, and computes logits for every position. Tests compare with it; benchmarks race it.
"""

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from neurolingua.brain2text.network.encoder import AsynchronousEncoder
from neurolingua.brain2text.network.sensors import MergingLayer, SubjectLayer

if TYPE_CHECKING:
    from neurolingua.brain2text.network.llm.decoder import LlmDecoder


def encode(net: AsynchronousEncoder, signal: Tensor, subjects: Tensor) -> tuple[Tensor, ...]:
    """Map ``(batch, n_chans, n_times)`` to final logits, early logits and frames."""
    input_layer = _merge if isinstance(net.sensors, MergingLayer) else _whiten
    z, training = input_layer(net.sensors, signal, subjects), net.training
    for block, dilation in zip(net.blocks, (1, 2, 4), strict=True):
        conv, norm = block.conv, block.norm
        branch = F.dropout(z, block.input_dropout.p, training)
        branch = F.conv1d(branch, conv.weight, conv.bias, padding="same", dilation=dilation)
        statistics = norm.running_mean, norm.running_var
        branch = F.gelu(F.batch_norm(branch, *statistics, norm.weight, norm.bias, training))
        z = z + 5 * block.gain[:, None] * F.dropout(branch, block.dropout.p, training)
    z = F.conv1d(z, net.widening.weight, net.widening.bias, padding="same")
    down = net.downsampling
    z = F.conv2d(z[:, None], down.taps.view(1, 1, 1, -1), down.bias[None], (1, down.stride))[:, 0]
    z = net.norm(F.gelu(down.norm(z.mT)))
    early = net.head(z)
    z = z + net.feedback(early.softmax(-1))
    for layer in net.context:
        z = _conformer(layer, z)
    return net.head(net.norm(z)), early, z


def _merge(sensors: MergingLayer, signal: Tensor, subjects: Tensor) -> Tensor:
    k = torch.arange(32, device=signal.device)
    x, y = (sensors.positions + 0.2).T[..., None, None]
    phases = (2 * math.pi * (k[:, None] * x + k * y) / 1.4).flatten(1)
    embedding = torch.cat([phases.cos(), phases.sin()], dim=1)
    attention = torch.einsum("bko,ck->boc", sensors.own_heads[subjects], embedding).softmax(2)
    z = F.conv1d(attention @ signal, sensors.projection.weight[..., None], sensors.projection.bias)
    return sensors.own_weight[subjects].mT @ z + sensors.own_bias[subjects].mT


def _whiten(sensors: SubjectLayer, signal: Tensor, subjects: Tensor) -> Tensor:
    weight = sensors.shared + sensors.own_weight[subjects]
    return weight.mT @ (sensors.whitening.T @ signal) + sensors.own_bias[subjects].mT


def _conformer(layer: nn.Module, x: Tensor) -> Tensor:
    def run(steps: nn.Sequential, x: Tensor) -> Tensor:
        for step in steps:
            x = F.dropout(x, step.p, step.training) if isinstance(step, nn.Dropout) else step(x)
        return x

    x = x + run(layer.first, x) / 2
    parts = layer.query_key_value(x).chunk(3, dim=-1)
    query, key, value = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in parts)
    weights = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1)
    weights = F.dropout(weights, layer.attention_dropout, layer.training)
    x = x + run(layer.attended, (weights @ value).transpose(1, 2).flatten(2))
    taps, norm = layer.depthwise, layer.group_norm
    y = F.conv1d(layer.gated(x).mT, taps.weight[:, None], taps.bias, padding=8, groups=x.shape[2])
    x = x + run(layer.convolved, F.group_norm(y, 1, norm.weight, norm.bias).mT)
    return layer.norm(x + run(layer.last, x) / 2)


def find_words(path: Tensor, space: int) -> list[list[int]]:
    """Return the frames of each word, given one label per frame."""
    words: list[list[int]] = [[]]
    for frame in range(len(path)):
        if path[frame].item() != space:
            words[-1].append(frame)
        elif words[-1]:
            words.append([])
    return [word for word in words if word] or [list(range(len(path)))]


def first_matches(vectors: Tensor, targets: Tensor) -> list[int]:
    """Return the first target that each vector meets on the cheapest DTW path."""
    costs = 1 - F.cosine_similarity(vectors[:, None], targets, dim=-1)
    totals, paths = {(-1, -1): 0.0}, {(-1, -1): []}
    for i in range(len(vectors)):
        for j in range(len(targets)):
            steps = [step for step in ((i - 1, j - 1), (i - 1, j), (i, j - 1)) if step in totals]
            best = min(steps, key=totals.get)
            totals[i, j], paths[i, j] = totals[best] + costs[i, j].item(), [*paths[best], (i, j)]
    path = paths[len(vectors) - 1, len(targets) - 1]
    return [min(j for i, j in path if i == row) for row in range(len(vectors))]


def language_losses(
    reader: "LlmDecoder", logits: Tensor, frames: Tensor, texts: list[str]
) -> tuple[Tensor, Tensor]:
    """Return the contrastive loss and the LLM's, without modality dropout."""
    llm, words, alphabet = reader.llm, reader.words, reader.alphabet

    def tokens(text: str) -> list[int]:
        return llm.tokenizer(text, add_special_tokens=False)["input_ids"]

    neural, paired, rows, labels = [], [], [], []
    for path, own, text in zip(logits.argmax(-1), frames, texts, strict=True):
        runs = find_words(path, alphabet.space)
        vectors = words.output(torch.stack([words.frame_layers(own[run]).mean(0) for run in runs]))
        targets = torch.stack([llm.embed(tokens(word)).mean(0) for word in text.split()])
        neural.append(vectors)
        paired.append(targets[first_matches(vectors.detach(), targets)])

        guess = " ".join(
            alphabet.decode(c for c in path.unique_consecutive().tolist() if c).split()
        )
        before = llm.embed(tokens("CTC: ") + tokens(guess) + tokens("\nMEG: "))
        answer = [*tokens(text), llm.tokenizer.eos_token_id]
        after = llm.embed(tokens("\nOutput: ") + answer)
        rows.append(torch.cat([before, F.normalize(vectors, dim=1) * llm.embedding_norm, after]))
        labels.append(torch.tensor([-100] * (len(rows[-1]) - len(answer)) + answer))

    p, w = (F.normalize(torch.cat(side).float(), dim=1) for side in (neural, paired))
    similarity, is_pair = words.log_scale.exp() * p @ w.T + words.bias, torch.eye(len(p)).to(p)
    counts = (w @ w.T < 0.999) | is_pair.bool()
    costs = F.binary_cross_entropy_with_logits(similarity, is_pair, reduction="none")

    mask = pad_sequence([torch.ones(len(row)) for row in rows], True).to(p.device)
    inputs = pad_sequence(rows, True).to(after)  # on a GPU, the frozen LLM is bfloat16
    output = llm.model(inputs_embeds=inputs, attention_mask=mask).logits.float()
    wanted = pad_sequence(labels, True, -100)[:, 1:].flatten().to(p.device)
    smoothing = reader.settings.label_smoothing
    reading = F.cross_entropy(output[:, :-1].flatten(0, 1), wanted, label_smoothing=smoothing)
    return (costs * counts).sum() / len(p), reading
