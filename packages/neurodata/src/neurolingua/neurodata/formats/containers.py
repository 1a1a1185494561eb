"""Files of named arrays: ``.mat``, ``.h5`` and ``.npz``.

``file.mat#name`` is one of a file's arrays, and ``/`` leads to a field, or to a cell from 0.

A matrix of cells takes two numbers. A number beside or above the array, with a name such as ``fs``
or ``srate``, is its sampling rate unless the manifest gives one.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from neurolingua.neurodata.errors import InputError, name_some, reading

SUFFIXES = (".mat", ".h5", ".hdf5", ".hdf", ".npz")
_MEMBER = re.compile(r"(.+\.(?:mat|h5|hdf5?|npz|nwb|xdfz?|xdf\.gz))#(.+)", re.IGNORECASE)
_RATES = ("sfreq", "fs", "Fs", "srate", "fsample", "sampling_rate", "sample_rate")


def split_member(path: Path) -> tuple[Path, str]:
    """Return the file, and the name after its ``#``, which is empty if there is none."""
    match = _MEMBER.fullmatch(path.as_posix())
    return (Path(match[1]), match[2].strip("/")) if match else (path, "")


def read_arrays(path: Path) -> dict[str, Any]:
    """Return a file's arrays and texts by name. Those of HDF5 are read only when indexed."""
    with reading(path, "a file of arrays"):
        return _read_arrays(path.absolute(), path.stat().st_ctime_ns)


def choose_array(path: Path, name: str) -> str:
    """Return ``name`` if the file has such an array; without one, that of its only array."""
    shapes = {
        key: array.shape
        for key, array in read_arrays(path).items()
        if not isinstance(array, str) and np.prod(array.shape) > 1
    }
    inside = [key for key in shapes if f"{key}/".startswith(f"{name}/")] if name else [*shapes]
    if name in shapes or len(inside) == 1:
        return name if name in shapes else inside[0]
    largest = sorted(inside or shapes, key=lambda key: -np.prod(shapes[key]))
    found = name_some([f"{key} {shapes[key]}" for key in largest], limit=8)
    cause = f"has no array '{name}'" if name and not inside else "holds several arrays"
    raise InputError(
        f"{path} {cause}. Name one, as in {path.name}#{largest[0]}; it has {found}."
        if shapes
        else f"{path} holds no array of real numbers. Save the signal as a plain matrix."
    )


def stored_rate(path: Path, name: str) -> float | None:
    """Return the rate in Hz that is stored nearest to an array, under a name such as ``fs``."""
    arrays = read_arrays(path)
    for parent in Path(name), *Path(name).parents:
        for key in _RATES:
            if getattr(rate := arrays.get((parent / key).as_posix(), ""), "size", 0) == 1:
                return float(np.ravel(rate)[0])
    return None


class _Dataset:
    """An array in an HDF5 file, which is opened for each read. MATLAB reverses the axes."""

    def __init__(self, dataset: Any, is_matlab: bool) -> None:
        self.path, self.name = Path(dataset.file.filename), dataset.name
        self.order = -1 if is_matlab else 1
        self.shape, self.dtype = dataset.shape[:: self.order], dataset.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> Any:
        import h5py

        with reading(self.path, "HDF5"), h5py.File(self.path, "r") as file:
            values = file[self.name][index[:: self.order]]
        return values.T if self.order < 0 else values


@lru_cache(maxsize=2)  # a recording's file and its stimulus's
def _read_arrays(path: Path, _changed: int) -> dict[str, Any]:
    import h5py
    from scipy.io import loadmat

    found = {}
    if path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            for name in archive:
                with suppress(ValueError):  # pickled objects
                    found[name] = archive[name]
    elif path.suffix.lower() != ".mat" or h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            found = dict(_walk_hdf5(file, "", path.suffix.lower() == ".mat"))
    else:
        variables = {name: value for name, value in loadmat(path).items() if name[:2] != "__"}
        found = dict(item for name in variables for item in _walk_mat(variables[name], name))
    return {
        name.lstrip("/"): value
        for name, value in found.items()
        if isinstance(value, str) or value.dtype.kind in "biuf"
    }


def _cells(cells: Any, name: str) -> Iterator[tuple[Any, str]]:
    """Yield each cell with its name: one number in a row or column of cells, else one per axis."""
    cells = np.atleast_1d(cells.squeeze())
    for index in np.ndindex(cells.shape):
        yield cells[index], "/".join([name, *map(str, index)])


def _walk_mat(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if hasattr(value, "toarray"):  # sparse; one too large to fill in must not hide the others
        yield name, value.toarray() if math.prod(value.shape) <= 2**31 else "sparse"
    elif not isinstance(value, np.ndarray):
        yield name, np.asarray(value)
    elif value.dtype.names:
        for struct, inner in _cells(value, name):
            for field in value.dtype.names:
                yield from _walk_mat(struct[field], f"{inner if value.size > 1 else name}/{field}")
    elif value.dtype == object:
        for cell, inner in _cells(value, name):
            yield from _walk_mat(cell, inner)
    else:
        yield name, "".join(value.flat) if value.dtype.kind == "U" else value


def _walk_hdf5(node: Any, name: str, is_matlab: bool) -> Iterator[tuple[str, Any]]:
    import h5py

    kind = np.bytes_(node.attrs.get("MATLAB_class", ""))
    if not is_matlab:
        for key, value in node.attrs.items():
            yield f"{name}/{key}", np.asarray(value) if isinstance(value, np.number) else str(value)
    if isinstance(node, h5py.Group):
        for key, child in node.items():
            if child is None or key.startswith("#"):  # a broken link, or MATLAB's own storage
                continue
            # An array of structs is stored field by field, as references without a class.
            is_listed = getattr(child, "dtype", None) == h5py.ref_dtype
            if kind == b"struct" and is_listed and "MATLAB_class" not in child.attrs:
                for cell, inner in _cells(child[()].T, name):
                    yield from _walk_hdf5(node.file[cell], f"{inner}/{key}", is_matlab)
            else:
                yield from _walk_hdf5(child, f"{name}/{key}", is_matlab)
    elif node.attrs.get("MATLAB_empty"):
        yield name, np.empty((0, 0))
    elif h5py.check_ref_dtype(node.dtype):
        for cell, inner in _cells(node[()].T, name):
            yield from _walk_hdf5(node.file[cell], inner, is_matlab)
    elif kind == b"char":
        yield name, "".join(map(chr, node[()].T.flat))
    elif node.size:
        yield name, np.asarray(node) if node.size == 1 else _Dataset(node, is_matlab)
