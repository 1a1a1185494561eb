"""The largest of the Huth lab's listeners, with all 84 stories, and so the model at its full width.

A smaller share has fewer voxels. Shares are of all nine listeners, of which this one is 19%.
A vector file takes the text encoder's place. So there is one design and one choice of layer,
where the data set has four designs and tries four choices.
"""

from dataclasses import replace
from pathlib import Path

from experiments.rehearsal import huth

SUBJECT = "UTS03"


def write(root: Path, share: float) -> float:
    """Write about ``share`` of the data set, and return its true share."""
    n_stories, n_voxels = huth.SIZES[SUBJECT]
    kept = min(1, share / huth.share_of({SUBJECT: (n_stories, n_voxels)}))
    vectors = huth.write_listeners(root, sizes := {SUBJECT: (n_stories, round(kept * n_voxels))})
    (root / "stimuli").mkdir()
    lines = (f"{word} {' '.join(map(str, vector.round(3)))}\n" for word, vector in vectors.items())
    (root / "stimuli/vectors.txt").write_text("".join(lines))
    return huth.share_of(sizes)


DATA_SET = replace(huth.DATA_SET, write=write)
