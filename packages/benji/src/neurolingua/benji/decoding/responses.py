"""Generated responses as MNE, NIfTI or pandas objects, and as their files."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.benji.data.layouts import Layout
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.io.tables import write_table
from neurolingua.neurodata.recordings.signals import Floats


def choose_layouts(layouts: Sequence[Layout], path: Path) -> list[str]:
    """Name the one of ``layouts`` that suits the ending of ``path``, or an EEG and MEG pair."""
    fitting = [layout for layout in layouts if path.name.endswith(_endings(layout))]
    if not fitting:
        endings = " or ".join(f"{_endings(layout)[0]} for {layout.name}" for layout in layouts)
        has_voxels = any(layout.is_fmri for layout in layouts)
        hint = "" if has_voxels else " Give --subject for someone's fMRI, if the run has any."
        raise InputError(f"--out must end in {endings}; got {path}.{hint}")
    names = [layout.name for layout in fitting]
    channels = [name for layout in fitting for name in layout.channels or ["unnamed"]]
    is_aligned = len({(layout.tmin, layout.n_times) for layout in fitting}) == 1
    is_pair = sorted(names) == ["eeg", "meg"] and is_aligned and len({*channels}) == len(channels)
    if len(names) > 1 and not is_pair:
        raise InputError(f"One file cannot hold {' and '.join(names)}. Give --modality.")
    return names


def _endings(layout: Layout) -> tuple[str, ...]:
    if not layout.is_fmri:
        return (".fif",)
    return (".csv",) if layout.grid is None else (".nii.gz", ".nii")


def as_object(response: Floats, layout: Layout, word: str | None, origin: str) -> Any:
    """Return ``(n_chans, n_times)`` for MNE, as NIfTI or as a table; without a word, as a run."""
    if not layout.is_fmri:
        import mne

        kind = layout.modality if layout.modality in ("eeg", "emg") else "misc"
        names = list(layout.channels or map(str, range(layout.n_chans)))
        info = mne.create_info(names, layout.sfreq, layout.channel_types or kind, verbose="error")
        if layout.positions is not None:
            for channel, position in zip(info["chs"], layout.positions, strict=False):
                channel["loc"][:3] = position
        info["description"] = origin
        if word is None:
            return mne.io.RawArray(response, info, verbose="error")
        return mne.EvokedArray(response, info, layout.tmin, comment=word, verbose="error")
    if layout.grid is None:
        voxels = layout.channels or [f"v{row}" for row in range(layout.n_chans)]
        rows = (
            {"time": np.arange(len(response.T)) / layout.sfreq}
            if word is None
            else {"word": [word]}
        )
        return pd.DataFrame(rows).join(pd.DataFrame(response.T, columns=[*voxels]))
    import nibabel

    volumes = np.zeros((*layout.grid.mask.shape, len(response.T)), np.float32)
    volumes[layout.grid.mask] = response
    image: Any = nibabel.Nifti1Image(
        volumes if word is None else volumes[..., 0], layout.grid.affine
    )
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 1 / layout.sfreq
    image.header["descrip"] = origin
    return image


def save(response: Any, path: Path) -> None:
    """Write what `as_object` returned, all at once or not at all."""
    if isinstance(response, pd.DataFrame):
        write_table(path, response)
        return
    with atomic(path) as scratch:
        if hasattr(response, "to_bytes"):  # the scratch name would hide .nii.gz from nibabel
            content = response.to_bytes()
            scratch.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        else:
            response.save(scratch, verbose="error")
