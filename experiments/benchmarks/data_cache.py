"""Opening a manifest's recordings from a warm cache, against pandas and `joblib.Memory`."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from experiments.benchmarks.timing import Command, race
from neurolingua.neurodata import Cache, Preprocessing, load_recordings

# An entry holds the samples and the events, and is known by its row and its files' sizes and times.
JOBLIB = """
import os, joblib, numpy, pandas

@joblib.Memory(os.path.join({folder!r}, "joblib"), mmap_mode="r", verbose=0).cache
def prepare(row, paths, versions):
    return numpy.load(paths[0]), pandas.read_csv(paths[1])

for row in pandas.read_csv({manifest!r}, dtype=str).to_dict("records"):
    paths = [os.path.join({folder!r}, row[column]) for column in ("recording", "events")]
    prepare(row, paths, [(s.st_size, s.st_mtime_ns) for s in map(os.stat, paths)])
"""


def write_source(manifest: Path, n_recordings: int) -> None:
    """Write short recordings of noise with 20 words each, keeping those that exist."""
    rng = np.random.default_rng(0)
    events = "onset,duration,text\n" + "".join(f"{n / 10},0.1,word{n}\n" for n in range(20))
    for n in range(n_recordings):
        if not (path := manifest.with_name(f"{n}.npy")).exists():
            np.save(path, rng.standard_normal((8, 200), np.float32))
            path.with_suffix(".csv").write_text(events)
    rows = "".join(f"{n}.npy,s{n % 20},100,{n}.csv\n" for n in range(n_recordings))
    manifest.write_text(f"recording,subject,sfreq,events\n{rows}")


def run() -> None:
    """Race on 1,000 recordings, and time 10,000 alone, since joblib takes long to store them."""
    with TemporaryDirectory() as folder:
        manifest, script, cache = (Path(folder, name) for name in ("all.csv", "peer.py", "cache"))
        script.write_text(JOBLIB.format(folder=folder, manifest=str(manifest)))
        peer = partial(exec, compile(script.read_text(), script, "exec"), {"__name__": "__main__"})
        ours = partial(load_recordings, manifest, "auto", Preprocessing(), Cache(cache))
        off = "--preprocessing.sfreq=null", "--preprocessing.emg_features=false"
        command = Command("neurodata", "prepare", manifest, "--preset=emg", *off, "--cache", cache)
        write_source(manifest, 1000)
        size, name = "1,000 cached recordings", "`joblib.Memory`"
        race(f"Opening {size}", name, peer, ours, 1)  # the warm-up fills both caches
        race(f"`neurodata prepare`, {size}", name, Command("python", script), command, 0)
        write_source(manifest, 10_000)
        race("`neurodata prepare`, 10,000 cached recordings", "", None, command, 1)
