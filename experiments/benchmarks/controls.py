"""What ridge, the nulls and the report add to a fit, in each package."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from experiments.benchmarks.timing import DATA, duration, print_row

_CONTROLS, _TRAINING = "Fitting the ridge baseline", "Training on"


def fit(work: str, package: str, *arguments: object) -> None:
    """Print the time of a command's controls, which run from their note to the next fold's."""
    line = [Path(sys.executable).with_name(package), *map(str, arguments)]
    seconds, is_control, since = [0.0, 0.0], False, time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as p:
        for note in p.stderr:
            seconds[is_control] += (now := time.perf_counter()) - since
            is_control = note.startswith(_CONTROLS) or (is_control and _TRAINING not in note)
            since = now
    if p.returncode:
        raise SystemExit(f"{work} failed: {note}")
    cells = *map(duration, seconds), f"+{seconds[1] / seconds[0]:.0%}"
    print_row(f"Controls and report, {work}", "The rest of the fit", *cells)


def run() -> None:
    """Fit the default recipes, on real and on simulated data."""
    vectors = f"--data.vectors={DATA}/glove/pereira-180.300d.txt"
    meg = "--data.reader=simulated", "--data.simulation.sensors=meg"
    commands = {
        "DTU": ("shine", "fit", "--config=dtu", f"--data.source={DATA}/dtu"),
        "simulated 306-channel MEG": ("shine", "fit", *meg),
        "Pereira": ("benji", "fit", "--config=pereira", f"--data.source={DATA}/pereira", vectors),
        "brain2text's demo": ("brain2text", "demo"),
    }
    for work, command in commands.items():
        with TemporaryDirectory() as folder:
            fit(work, *command, f"--out={folder}/run", f"--data.cache={folder}/cache")
