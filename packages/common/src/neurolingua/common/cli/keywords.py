"""Options that are given in Python, as keywords."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

import numpy as np

from neurolingua.common.training.datamodule import IN_MEMORY
from neurolingua.neurodata.errors import InputError


def spell_out(keywords: Mapping[str, Any], options: Collection[str]) -> dict[str, Any]:
    """Return ``keywords`` under the full, dotted names that they have among ``options``.

    A name may leave out ``data.``, ``model.`` or ``trainer.``, and a mapping sets a whole group.
    """
    groups = {key.rsplit(".", n)[0] for key in options for n in range(1, key.count(".") + 1)}
    known, spelt = {*options, *groups}, dict[str, Any]()
    for keyword, given in keywords.items():
        name = str(keyword).replace("__", ".").removesuffix("_")  # "from" is reserved in Python
        within = known & {f"{group}.{name}" for group in ("data", "model", "trainer")}
        if len(found := sorted(known & {name} or within)) != 1:
            last = {key: key.rpartition(".")[2] for key in options if ".simulation." not in key}
            near = get_close_matches(name.rpartition(".")[2], {*last.values()}, cutoff=0.7)
            like = found or [key for key in last if last[key] in near or name in key][:5]
            cause = "is ambiguous" if found else "is not an option of fit"
            raise InputError(f"{keyword} {cause}. Try {' or '.join(like) or 'fit --help'}.")
        key, value = found[0], cast(Any, asdict(given) if is_dataclass(type(given)) else given)
        if key in groups:
            if not isinstance(value, Mapping):
                raise InputError(f"{keyword} is a group of options. Give it a dict, not {value!r}.")
            spelt |= spell_out({f"{key}.{inner}": item for inner, item in value.items()}, options)
        elif key in ("data.subjects", "data.test_subjects") and value is not None:
            spelt[key] = [str(subject) for subject in np.atleast_1d(value)]
        elif key == "from" and not isinstance(value, str | Path | None):
            raise InputError(f"{keyword} takes a run folder. Write one with the result's save().")
        else:
            spelt[key] = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return spelt


def placeholder(content: object) -> str:
    """Return what stands in ``config.yaml`` for data in memory. Equal content gives equal text."""
    text = json.dumps(content, default=str)
    return f"{IN_MEMORY}{hashlib.sha256(text.encode()).hexdigest()[:12]}>"
