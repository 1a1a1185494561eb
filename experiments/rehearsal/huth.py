"""The Huth lab's stories: nine listeners, 26 to 84 stories each, 81,000 to 109,000 voxels, 127 GB.

A smaller share has fewer stories, and below three for each listener, fewer voxels. The model widens
with the first 6,144 training volumes, so a line through such sizes falls short of the full one.
``huth_long`` measures the full width.
"""

import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import h5py
import nibabel
import numpy as np
from scipy import stats

from experiments.rehearsal.dataset import DataSet
from neurolingua.neurodata.readers.huth import TR
from neurolingua.neurodata.recordings.signals import Doubles
from neurolingua.neurodata.simulators.language import sentences

_STORIES = 84, 84, 84, 26, 27, 27, 27, 27, 54
_VOXELS = 81126, 94251, 95556, 109469, 99322, 92198, 94395, 97023, 98336
SIZES = {f"UTS{n:02}": size for n, size in enumerate(zip(_STORIES, _VOXELS, strict=True), 1)}
VOLUMES, GRID, N_DIMS = 334, (84, 84, 54), 768  # of a story, on average; of the planted vectors

_PACE, _TRIMMED = 1 / 3, 10.0  # s per word, and of the story before the first volume
_N_COURSES, _RESPONSE = 16, 0.02  # of the response and of the shared noise; the former's amplitude

_FITTING = "neurolingua.benji.stories.fitting"
_SYSTEM = "neurolingua.benji.stories.system:StorySystem"
STAGES = {
    "neurolingua.benji.data.lexicon:Lexicon.in_context": "word vectors",
    f"{_FITTING}:_Subject.meet": "samples and alignment",
    f"{_FITTING}:Features.fit": "designs and decompositions",
    f"{_FITTING}:_Design.__init__": "designs and decompositions",
    f"{_FITTING}:BandedRidge.__init__": "designs and decompositions",
    f"{_FITTING}:Sources.validate": "layer and borrowing",
    f"{_FITTING}:_fit_listener": "encoding model",
    f"{_SYSTEM}.fit_baseline": "ridge",
    f"{_SYSTEM}.save": "report",
}


def write(root: Path, share: float) -> float:
    """Write about ``share`` of the data set, and return its true share."""
    stories = {name: max(3, round(share * n)) for name, (n, _) in SIZES.items()}
    kept = min(1, share * sum(_STORIES) / (3 * len(SIZES)))
    sizes = {name: (stories[name], round(kept * SIZES[name][1])) for name in SIZES}
    write_listeners(root, sizes)
    return share_of(sizes)


def share_of(sizes: Mapping[str, tuple[int, int]]) -> float:
    """Return the share of all values that listeners with so many stories and voxels have."""
    return sum(a * b for a, b in sizes.values()) / sum(a * b for a, b in SIZES.values())


def write_listeners(root: Path, sizes: Mapping[str, tuple[int, int]]) -> dict[str, Doubles]:
    """Write each listener's stories, and return the word vectors that the voxels follow."""
    rng, folder = np.random.default_rng(0), root / "derivative"
    (folder / "TextGrids").mkdir(parents=True)
    text = (word for sentence in sentences(rng) for word in sentence.split())
    vectors, responses = dict[str, Doubles](), []
    for story in range(max(n_stories for n_stories, _ in sizes.values())):
        times = _TRIMMED + TR * np.arange(VOLUMES + 30 * (story % 3 - 1))
        lengths = rng.uniform(0.3, 1.7, round(times[-1] / _PACE)) * _PACE
        words, onsets = [*islice(text, len(lengths))], lengths.cumsum() - lengths
        vectors |= {w: rng.standard_normal(N_DIMS) for w in sorted({*words} - {*vectors})}
        _write_textgrid(folder / f"TextGrids/story{story}.TextGrid", words, onsets, lengths)
        waves = stats.gamma.pdf(times[:, None] - onsets, 6)
        responses.append(stats.zscore(waves @ [vectors[word][:_N_COURSES] for word in words]))
    scanned = {f"story{story}": len(own) + 20 for story, own in enumerate(responses)}
    (folder / "respdict.json").write_text(json.dumps(scanned))
    for subject, (n_stories, n_voxels) in sizes.items():
        _write_mask(folder / f"pycortex-db/{subject}/transforms/{subject}_auto", n_voxels)
        (own := folder / "preprocessed_data" / subject).mkdir(parents=True)
        patterns = _RESPONSE * rng.standard_normal((2 * _N_COURSES, n_voxels), np.float32)
        for story, response in enumerate(responses[:n_stories]):
            courses = np.c_[response, 2 * rng.standard_normal(response.shape)].astype(np.float32)
            signal = rng.random((len(response), n_voxels), np.float32)
            signal += courses @ patterns
            signal[:, ::5000] = np.nan
            with h5py.File(own / f"story{story}.hf5", "w") as file:
                file.create_dataset("data", data=signal, dtype=np.float64)
    return vectors


def _write_textgrid(path: Path, words: list[str], onsets: Doubles, lengths: Doubles) -> None:
    span = f"0 {onsets[-1] + lengths[-1]}"
    lines = ['"Praat chronological TextGrid text file"', span, "2"]
    lines += [f'"IntervalTier" "{tier}" {span}' for tier in ("phone", "word")]
    for word, onset, length in zip(words, onsets, lengths, strict=True):
        edges = onset + length * np.arange(4) / 3
        lines += [f'1 {edges[n]:.3f} {edges[n + 1]:.3f}\n"AH0"' for n in range(3)]
        lines.append(f'2 {edges[0]:.3f} {edges[3]:.3f}\n"{word.upper()}"')
    path.write_text("\n".join(lines))


def _write_mask(folder: Path, n_voxels: int) -> None:
    folder.mkdir(parents=True)
    mask = (np.arange(np.prod(GRID)) < n_voxels).reshape(GRID).astype(np.uint8)
    nibabel.save(nibabel.Nifti1Image(mask, np.diag([2.6] * 3 + [1])), folder / "mask_thick.nii.gz")


DATA_SET = DataSet("benji", "huth", "huth", write, ["--preset=benji"], (), STAGES)
