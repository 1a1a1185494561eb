"""Generated responses as the objects and files that the field's tools read."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurolingua.benji.layouts import Layout
from neurolingua.neurodata.files import atomic
from neurolingua.neurodata.signals import Floats
from neurolingua.neurodata.tables import write_table


def endings(layout: Layout) -> tuple[str, ...]:
    """Return the endings of the files that `save` can write for ``layout``."""
    if not layout.is_fmri:
        return (".fif",)
    return (".csv",) if layout.grid is None else (".nii.gz", ".nii")


def fit_one_file(layouts: Sequence[Layout]) -> bool:
    """Whether there is one layout, or an EEG and an MEG layout that one evoked file can hold."""
    names = [name for layout in layouts for name in layout.channels or ["unnamed"]]
    is_pair = sorted(layout.name for layout in layouts) == ["eeg", "meg"]
    is_aligned = len({(layout.tmin, layout.n_times) for layout in layouts}) == 1
    return len(layouts) == 1 or (is_pair and is_aligned and len({*names}) == len(names))


def as_object(response: Floats, layout: Layout, word: str, origin: str) -> Any:
    """Return ``(n_chans, n_times)`` as an ``mne.Evoked``, a NIfTI image or a table."""
    if not layout.is_fmri:
        import mne

        kind = layout.modality if layout.modality in ("eeg", "emg") else "misc"
        names = list(layout.channels or map(str, range(layout.n_chans)))
        info = mne.create_info(names, layout.sfreq, layout.channel_types or kind, verbose="error")
        for channel, position in zip(
            info["chs"], () if layout.positions is None else layout.positions, strict=False
        ):
            channel["loc"][:3] = position
        info["description"] = origin
        return mne.EvokedArray(response, info, layout.tmin, comment=word, verbose="error")
    if layout.grid is None:
        voxels = layout.channels or [f"v{row}" for row in range(layout.n_chans)]
        return pd.DataFrame(response.T, pd.Index([word], name="word"), list(voxels)).reset_index()
    import nibabel

    volume = np.zeros(layout.grid.mask.shape, np.float32)
    volume[layout.grid.mask] = response[:, 0]
    image: Any = nibabel.Nifti1Image(volume, layout.grid.affine)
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
