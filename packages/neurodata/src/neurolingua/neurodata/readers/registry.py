"""Choosing a reader, by its name or from the look of a source."""

import pkgutil
import runpy
from importlib.metadata import entry_points
from pathlib import Path

from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.formats.containers import split_member
from neurolingua.neurodata.recordings.listing import Reader

PLUGIN_GROUP = "neurolingua.readers"
READERS = {
    "manifest": "manifest:find",
    "bids": "bids:find",
    "cnd": "cnd:find",
    "file": "single:find",
    "dtu": "dtu:find",
    "sparrkulee": "sparrkulee:find",
    "sparrkulee-raw": "sparrkulee:find_raw",
    "pkueeg": "pkueeg:find",
    "libribrain": "libribrain:find",
    "smn4lang": "smn4lang:find",
    "n400": "n400:find",
    "huth": "huth:find",
    "pereira": "pereira:find",
    "haxby": "haxby:find",
    "spanishbcbl-meg": "spanishbcbl:find_meg",
    "spanishbcbl-eeg": "spanishbcbl:find_eeg",
    "emg-uka": "emg_uka:find",
    "emg-uka-official": "emg_uka:find_official",
}


def get_reader(name: str) -> Reader:
    """Return a built-in reader, an installed one, or the function ``find`` of a ``.py`` file."""
    if name in READERS:
        return pkgutil.resolve_name(f"{__package__}.{READERS[name]}")
    if name.endswith(".py"):
        with reading(Path(name), "a reader with a function 'find'"):
            return runpy.run_path(name)["find"]
    plugins = {point.name: point for point in entry_points(group=PLUGIN_GROUP)}
    if name not in plugins:
        names = ", ".join([*READERS, *plugins])
        raise InputError(f"reader must be one of {names}, or a .py file; got '{name}'.")
    return plugins[name].load()


def guess_reader(source: Path) -> str:
    """Tell a BIDS root, a CND folder, a manifest and a lone recording apart."""
    if source.suffix.lower() in (".ds", ".mff", ".mefd") or split_member(source)[1]:
        return "file"
    if source.is_dir():
        if any(source.glob("manifest.[ct]sv")) or (source / "manifest.xlsx").exists():
            return "manifest"
        if any(source.glob("c,*")) or any(source.glob("*.ncs")):  # 4D and Neuralynx
            return "file"
        if any(source.glob("dataSub*.mat")) or (source / "dataCND").is_dir():
            return "cnd"
        return "bids" if (source / "dataset_description.json").exists() else "manifest"
    return "manifest" if source.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", "") else "file"
