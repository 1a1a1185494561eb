"""Writing an encoder as an ONNX file, for runtimes without Python or torch.

The metadata's values are JSON. ``labels`` names the classes, blank first, with two per phone.
``channels``, ``sfreq`` and ``preprocessing`` describe the input, and ``kind``, ``subject`` and
``simulated`` the model. ``scaling`` is null, or each channel's centre to subtract and gain to apply
before clipping. ``first_frame`` and ``frame_period`` time the frames, in seconds. A causal encoder
has ``lookahead``, and ``flush``: the samples of zeros that bring out its last frames.
"""

import copy
import io
import json
import warnings
from collections.abc import Hashable
from dataclasses import asdict
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.brain2text.data.batches import Inputs
from neurolingua.brain2text.decoding.decoder import Decoder
from neurolingua.brain2text.network.causal import WINDOW, CausalEncoder, Memory
from neurolingua.brain2text.network.encoder import AsynchronousEncoder, Encoder
from neurolingua.brain2text.network.sensors import FoldedLayer
from neurolingua.neurodata.errors import InputError

_OPSET = 17
_N_TRACED = 200  # frames; enough that tracing takes the branches which suit every length


def to_onnx(decoder: Decoder, subject: str | None = None) -> bytes:
    """Return the ONNX model of the encoder with one subject's input layer, or the generic one."""
    try:
        import onnx
    except ImportError:
        raise InputError("Exporting needs the extra onnx: pip install onnx.") from None
    decoder = decoder.for_subject(subject)
    encoder, spec = copy.deepcopy(decoder.network).cpu().eval(), decoder.input_spec
    encoder.sensors = FoldedLayer(*decoder.input_layer(subject)).cpu()  # and nobody else's
    stride = encoder.downsampling.stride if isinstance(encoder, AsynchronousEncoder) else 1
    inputs = {"signal": torch.zeros(1, spec.n_chans, _N_TRACED * stride)}
    outputs, file = ["log_probs"], io.BytesIO()
    model: nn.Module = _Sentence(encoder)
    if isinstance(encoder, CausalEncoder):
        model, outputs = (step := _Step(encoder)), [*outputs, "next_state"]
        inputs["state"] = torch.zeros(sum(step.sizes))
    elif decoder.needs_presses:
        inputs["presses"] = torch.ones(1, 3)
    free = {"signal": {2: "times"}, "presses": {1: "keys"}, "log_probs": {1: "frames"}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: free[name] for name in free if name in (*inputs, *outputs)},
            opset_version=_OPSET,
            dynamo=False,  # torch.export would fix the length, at the layers' shortcuts
        )
    proto = onnx.load_from_string(file.getvalue())
    about = _describe(decoder) | {"subject": subject, "scaling": decoder.scales.get(subject or "")}
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in about.items()})
    return bytes(proto.SerializeToString())


def _describe(decoder: Decoder) -> dict[str, Any]:
    encoder, spec = decoder.network, decoder.input_spec
    about = {
        "kind": encoder.shape.kind,
        "labels": list(decoder.alphabet.labels),
        "channels": spec.channels,
        "sfreq": encoder.sfreq,
        "preprocessing": asdict(spec.preprocessing),
        "simulated": spec.simulated,
    }
    if isinstance(encoder, AsynchronousEncoder):
        first, second = (encoder.frame_centres(2).double() / encoder.sfreq).tolist()
        about |= {"first_frame": first, "frame_period": second - first}
    if isinstance(encoder, CausalEncoder):
        size = encoder.downsampling.size
        about |= {"lookahead": encoder.lookahead, "flush": encoder.n_padded(size) - size}
    return about


class _Sentence(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, signal: Tensor, *presses: Tensor) -> Tensor:
        lengths = torch.ones_like(signal[:, 0], dtype=torch.int64).sum(dim=1)
        if isinstance(self.encoder, AsynchronousEncoder):  # the shortest input fills one frame
            n_lacking = (self.encoder.downsampling.size - lengths[0]).clamp(min=0)
            signal = F.pad(signal, (0, cast(int, n_lacking)))
        inputs = Inputs(signal.transpose(1, 2), lengths, torch.zeros_like(lengths), *presses)
        return self.encoder(inputs).logits.log_softmax(dim=-1)


class _Step(nn.Module):
    """The causal encoder on a chunk of any length, with all that it remembers in one vector.

    That holds the number of samples so far, those that do not yet fill a stride, and the `Memory`.
    """

    def __init__(self, encoder: CausalEncoder) -> None:
        super().__init__()
        self.encoder, self.stride = encoder, encoder.downsampling.stride
        held = torch.zeros(1, self.stride, encoder.conv_width)
        encoder.step(held.repeat(1, WINDOW, 1), memory := Memory())
        self.keys, self.shapes = list(memory), [x.shape for x in (held, *memory.values())]
        self.sizes = [2, *(shape.numel() for shape in self.shapes)]

    def forward(self, signal: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        encoder, stride = self.encoder, self.stride
        counts, *parts = state.split(self.sizes)
        n_held, n_done = counts.long().unbind()
        held, *pasts = (part.view(shape) for part, shape in zip(parts, self.shapes, strict=True))
        x = torch.cat([held[:, :n_held], encoder.sensors(signal.transpose(1, 2))], dim=1)
        n_strides, n_left = x.shape[1] // stride, x.shape[1] % stride
        # The last stride is incomplete, so its results are dropped. It keeps x from being empty.
        x = F.pad(x, (0, 0, 0, stride - n_left))
        memory = _FixedMemory(dict(zip(self.keys, pasts, strict=True)), n_done, n_strides)
        logits = encoder.step(x, memory)[0].log_softmax(dim=-1)
        first = (encoder.delay - n_done).clamp(min=0)
        n_done = (n_done + n_strides).clamp(max=max(WINDOW, encoder.delay))
        kept = torch.stack([n_left + 0 * n_done, n_done]).float(), x[:, -stride:], *memory.values()
        log_probs = logits[:, first * encoder.n_labels : n_strides * encoder.n_labels]
        return log_probs, torch.cat([part.flatten() for part in kept]).view(sum(self.sizes))


class _FixedMemory(Memory):
    """Has its full size after ``n_done`` strides, and keeps none after the next ``n_strides``."""

    def __init__(self, pasts: dict[Hashable, Tensor], n_done: Tensor, n_strides: int) -> None:
        super().__init__(pasts)
        self.n_done, self.n_strides = n_done, n_strides

    def extend(self, key: Hashable, x: Tensor, n_past: int, padded: bool = True) -> Tensor:
        joined = torch.cat([self[key], x], dim=1)
        n_new = x.shape[1] // (self.n_strides + 1) * self.n_strides
        self[key] = joined[:, n_new : n_new + n_past]
        return joined

    def window(self, x: Tensor, n_past: int) -> Tensor:
        return super().window(x, n_past) & (
            torch.arange(x.shape[1] + n_past) >= n_past - self.n_done
        )
