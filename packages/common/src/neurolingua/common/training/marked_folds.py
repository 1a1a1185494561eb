"""Cross-validating by the data's own ``fold`` column."""

from collections.abc import Sequence
from dataclasses import replace

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.splitting.splits import Splitter


def marked_folds(recordings: Sequence[Recording], rule: Splitter, is_own_data: bool) -> list[str]:
    """Return the folds' names, in order; none if another rule takes precedence."""
    is_marked = not rule.folds and any(r.split for r in recordings)
    names = sorted({r.fold for r in recordings}, key=lambda name: (len(name), name))
    is_foreign = not is_own_data and rule.folds != len(names)
    if is_marked or is_foreign or rule.by not in ("auto", "both") or len(names) < 2:
        return []
    if bare := [r.name for r in recordings if not r.fold]:
        raise InputError(f"No fold is given for {name_some(bare)}. Mark all or none.")
    if rule.folds not in (None, len(names)):
        raise InputError(
            f"folds is {rule.folds}, but the data's fold column has {len(names)}: "
            f"{name_some(names)}. Make them agree, or pass --data.split stimulus."
        )
    return names


def hold_out_fold(
    recordings: Sequence[Recording], rule: Splitter, name: str
) -> tuple[list[Recording], Splitter]:
    """Mark the fold ``name`` as the test part, and return the rule that follows those marks."""
    marked = [replace(r, split="test" if r.fold == name else "train") for r in recordings]
    return marked, replace(rule, folds=None, marked_as=f"the recordings of fold {name}")
