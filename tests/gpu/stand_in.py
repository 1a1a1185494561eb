"""A stand-in for a CUDA device, which computes on the CPU but keeps CUDA's rules.

A tensor is on it if its storage is marked. It then says that its device is ``cuda:0``, refuses to
mix with other tensors or to become an array, and the calls at which CUDA would make the program
wait are recorded. It sees the calls that Python makes, and so nothing of a backward
pass, of kernels, of memory, or of the operations that CUDA's autocast treats differently.
"""

import sys
import threading
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import torch
from lightning import Callback, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")

# These read values, or give a result whose size depends on them.
READS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__"),
    *("__format__", "__repr__", "is_nonzero", "equal", "allclose", "nonzero", "argwhere"),
    *("unique", "unique_consecutive", "masked_select", "bincount", "histc"),
    "ctc_loss",  # takes its lengths to the host and back, wherever they were
}
# These look at a status, or at their arguments, before they return.
CHECKS = {
    *("linalg_cholesky", "linalg_eigh", "linalg_inv", "linalg_solve", "linalg_svd"),
    *("linalg_lstsq", "linalg_pinv", "multinomial"),
}
# These take tensors from anywhere.
TOLERANT = {
    *("_has_compatible_shallow_copy_type", "__set__", "backward", "grad", "ctc_loss"),
    *("expand_as", "view_as", "reshape_as", "is_same_size"),
}
# These do not take even a scalar from the CPU.
JOINS = {"cat", "stack", "hstack", "vstack", "column_stack"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(*value)
    return found


def is_marked(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "is_on_stand_in")


def marked(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().is_on_stand_in = True
    return result


class StandIn(TorchFunctionMode):
    """``waits`` lists where the program waited. ``steps`` has the same for each training step."""

    def __init__(self):
        super().__init__()
        self.waits, self.steps = [], []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__":
            return self._attribute(func, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "_parse_to":
            return func(*args, **kwargs)
        if kwargs.get("device") is not None and not isinstance(kwargs["device"], torch.device):
            kwargs = kwargs | {"device": torch.device(kwargs["device"])}
        tensors = tensors_in(*args, *kwargs.values())
        others = [tensor for tensor in tensors if not is_marked(tensor)]
        is_here = len(others) < len(tensors)
        if kwargs.get("device") is not None or name in FROM_DATA:
            return self._create(func, args, kwargs, is_here)
        if not is_here:
            return func(*args, **kwargs)

        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if name == "copy_":
            if others and not (kwargs.get("non_blocking") or any(args[2:])):
                self._wait("copy_")
            return func(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            return self._index(func, *args)
        is_in_place = name.endswith("_") and not name.endswith("__")
        written = kwargs.get("out", args[0] if is_in_place and args else ())
        is_mixed = any(tensor.ndim or name in JOINS for tensor in others)
        if name not in TOLERANT and (is_mixed or not all(map(is_marked, tensors_in(written)))):
            raise _mixed(name)
        if name in READS or name in CHECKS or _waits_as_called(name, args, kwargs):
            self._wait(name)
        return marked(func(*args, **kwargs))

    def _attribute(self, func, tensor, *_):
        value = func(tensor)
        if not is_marked(tensor):
            return value
        claims = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        return claims.get(getattr(func.__self__, "__name__", None), marked(value))

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if name in ("cpu", "cuda"):
            args = (name,)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and is_marked(args[0]):
            device = CUDA
        was_here = is_marked(tensor)
        is_here = was_here if device is None else device.type == "cuda"
        if is_here != was_here and not non_blocking and tensor.numel():
            self._wait("upload" if is_here else "download")
        options = {"copy": copy or is_here != was_here, "memory_format": layout}
        moved = tensor.to(CPU if is_here else device, dtype, **options)
        return marked(moved) if is_here else moved

    def _create(self, func, args, kwargs, is_here):
        device, name = kwargs.get("device"), func.__name__
        if name in ("as_tensor", "asarray") and isinstance(args[0], Tensor):
            return self._move("to", args[0], device, kwargs.get("dtype"))
        if not (is_here if device is None else device.type == "cuda"):
            return func(*args, **kwargs)
        result = func(*args, **kwargs | {"device": CPU})
        if name in FROM_DATA and result.numel():
            self._wait("upload")
            result = result.detach().clone().requires_grad_(result.requires_grad)  # no array's
        return marked(result)

    def _index(self, func, tensor, index, *value):
        parts = index if isinstance(index, tuple) else (index,)
        lists = [
            part if isinstance(part, Tensor) else torch.as_tensor(part)
            for part in parts
            if hasattr(part, "__len__")
        ]
        scalars = [part for part in lists if not part.ndim]
        lists = [part for part in lists if part.ndim]
        given = [own for own in tensors_in(*value) if own.ndim]
        is_here = is_marked(tensor)
        is_crossing = any(is_marked(own) != is_here for own in given)
        if (lists and is_crossing) or (not is_here and any(map(is_marked, lists))):
            raise _mixed(func.__name__)
        is_fill = value and not given and len(lists) == 1  # which becomes masked_fill_
        has_mask = any(part.dtype == torch.bool for part in lists) and not is_fill
        if has_mask or is_crossing or any(map(is_marked, scalars)):
            self._wait("index")
        elif is_here and not all(map(is_marked, lists)):
            self._wait("upload of an index")
        result = func(tensor, index, *value)
        return marked(result) if is_here else result

    def _wait(self, cause):
        frame = sys._getframe()
        while frame.f_back and (
            frame.f_code.co_filename == __file__
            or frame.f_globals.get("__name__", "").startswith("torch.")
        ):
            frame = frame.f_back
        self.waits.append(f"{cause} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}")


def _waits_as_called(name, args, kwargs):
    if name == "repeat_interleave":
        repeats = kwargs.get("repeats", args[:2][-1])
        return isinstance(repeats, Tensor) and kwargs.get("output_size") is None
    if name == "one_hot":
        return kwargs.get("num_classes", (*args, -1)[1]) == -1
    if name == "segment_reduce":
        return not kwargs.get("unsafe")
    return name == "where" and len(args) + len(kwargs) == 1


def _mixed(name):
    return RuntimeError(f"Expected all tensors to be on the same device, in {name}.")


@contextmanager
def waits_of(stand_in):
    """List the waits meanwhile: on the stand-in or, without one, as torch sees them on a card."""
    if stand_in:
        stand_in.waits.clear()
        yield stand_in.waits
        return
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", ".*synchronizing")
            yield caught
    finally:
        torch.cuda.set_sync_debug_mode("default")


class _Steps(Callback):
    """Records all from the start of a step to that of the next, but for an epoch's first."""

    def __init__(self, device):
        self.device, self.first = device, 0

    def on_train_batch_start(self, trainer, module, batch, number):
        if number > 1:
            self.device.steps.append((type(module).__name__, self.device.waits[self.first :]))
        self.first = len(self.device.waits)


@contextmanager
def standing_in():
    """Let ``"cuda"`` name a `StandIn`, in torch and in Lightning."""
    device, fit, autocast = StandIn(), Trainer.fit, torch.autocast.__init__
    group, run = torch._C._group_tensors_by_device_and_dtype, threading.Thread.run

    def recorded_fit(trainer, *args, **kwargs):
        trainer.callbacks.insert(0, _Steps(device))
        return fit(trainer, *args, **kwargs)

    def run_with_device(thread):
        with device:
            run(thread)

    def cpu_autocast(self, device_type, *args, **kwargs):
        autocast(self, "cpu", *args, **kwargs)

    def grouped(*args):  # for optimisers, which ask C++ where tensors are
        return {
            (tensors_in(*lists)[0].device, dtype): (lists, indices)
            for (_, dtype), (lists, indices) in group(*args).items()
        }

    patches = [
        mock.patch.object(threading.Thread, "run", run_with_device),
        mock.patch("torch._C._group_tensors_by_device_and_dtype", grouped),
        mock.patch.object(Trainer, "fit", recorded_fit),
        mock.patch.object(torch.autocast, "__init__", cpu_autocast),
        mock.patch(
            "torch.is_autocast_enabled", lambda *_, ask=torch.is_autocast_enabled: ask("cpu")
        ),
        mock.patch.multiple(CUDAAccelerator, setup_device=mock.DEFAULT, teardown=mock.DEFAULT),
        mock.patch("lightning.pytorch.accelerators.cuda.num_cuda_devices", return_value=1),
        mock.patch("lightning.fabric.accelerators.cuda.num_cuda_devices", return_value=1),
        mock.patch("torch.cuda.is_bf16_supported", return_value=True),
        mock.patch("torch.cuda.is_current_stream_capturing", return_value=False),
    ]
    with ExitStack() as stack:
        for patch in (*patches, device):
            stack.enter_context(patch)
        yield device
