"""Declares the dependencies, such that a sibling package never comes from an index.

A sibling is named by its folder where that is present. Otherwise, or if NEUROLINGUA_PIN is
set, it is pinned to this local version, which no public index can serve. Each package has
a copy of this file, so that its source distribution builds alone.
"""

import os
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class Siblings(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        siblings = []
        for name in self.config["siblings"]:
            folder = Path(self.root).resolve().parent / name
            if (folder / "src/neurolingua" / name).is_dir() and not os.getenv("NEUROLINGUA_PIN"):
                siblings.append(f"neurolingua-{name} @ {folder.as_uri()}")
            else:
                siblings.append(f"neurolingua-{name}=={metadata['version']}")
        metadata["dependencies"] = [*siblings, *self.config["dependencies"]]
