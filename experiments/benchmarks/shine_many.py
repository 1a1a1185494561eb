"""`shine decode` of many short files, against one script that loops over them."""

from pathlib import Path
from tempfile import TemporaryDirectory

from experiments import plain_shine
from experiments.benchmarks.shine_commands import write_noise
from experiments.benchmarks.timing import DATA, Command, race
from neurolingua.shine import load


def run(n_files: int = 100, seconds: int = 50) -> None:
    """Race on files as long as DTU's trials. One step of training gives a model as slow as any."""
    with TemporaryDirectory() as name:
        model, out, cache = (Path(name, part) for part in ("dtu", "decoded", "cache"))
        data = "--config=dtu", "--data.source", DATA / "dtu", "--data.cache", cache
        Command("shine", "fit", *data, "--trainer.max_steps=1", "--out", model)()
        channels = load(model).input_spec.channels
        files = [Path(name, f"trial{number}_raw.fif") for number in range(n_files)]
        for seed, file in enumerate(files):
            write_noise(file, channels, seconds, seed)
        out.mkdir()
        theirs = Command("python", plain_shine.__file__, *files, out)
        ours = Command("shine", "decode", model, *files, "--out", out, "--overwrite")
        work = f"`shine decode`, {n_files} files of {seconds} s x 64 channels at 512 Hz"
        race(work, "One script of MNE and plain SHINE", theirs, ours, rounds=0)
