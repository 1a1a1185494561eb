"""Configs: YAML files, named by path or, if they come with a package, by name."""

from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.io.tables import read_text


class _Loader(yaml.SafeLoader):
    """Reads subjects and words as text. YAML alone makes 1 of ``01`` and False of ``no``."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for key, value in node.value:
            is_text = str(key.value).endswith(("subjects", "vocabulary"))
            if is_text and isinstance(value, yaml.SequenceNode):
                mapping[key.value] = [item.value for item in value.value]
        return mapping


def read_config(path: Path) -> dict[str, Any]:
    """Read the settings in a YAML file."""
    with reading(path, "YAML"):
        try:
            settings = yaml.load(read_text(path), _Loader) or {}
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{path}, line {line}: {error.problem}.") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold settings, such as 'data: {{source: ...}}'.")
    return settings


def find_config(name: str, package: str) -> Path:
    """Return the file ``name`` or, failing that, the config of that name in ``package``."""
    folder = Path(str(resources.files(f"neurolingua.{package}"))) / "configs"
    packaged = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if (path := Path(name).expanduser()).is_file() and (path.suffix or name not in packaged):
        return path
    if name not in packaged:
        raise InputError(f"--config '{name}' is neither a file nor one of {', '.join(packaged)}.")
    return packaged[name]


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Spell nested settings with dots, as the options do."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
