import csv
import logging
import os
import resource
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from neurolingua.neurodata import ArraySignal, Recording
from tests.toy import Toy

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[1]


def envelope(story, duration=20):
    return Toy(duration=duration).stimulus(story)[:1]


def listener(subject, stimulus, name=None, **fields):
    """A recording of noise, during which ``stimulus`` played."""
    signal = np.random.default_rng(0).standard_normal((3, stimulus.shape[1]))
    recording = Recording(
        name or subject, ArraySignal(signal), 64.0, subject, stimulus=ArraySignal(stimulus)
    )
    return replace(recording, **fields)


def write_manifest(folder, rows):
    """Write rows whose arrays become .npy files, and return the manifest's path."""
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for number, row in enumerate(rows):
        written.append(dict(row))
        for column, value in row.items():
            if isinstance(value, np.ndarray):
                written[-1][column] = f"{column}{number:02}.npy"
                np.save(folder / written[-1][column], value)
    with (path := folder / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in written for key in row))
        writer.writeheader()
        writer.writerows(written)
    return path


def simulated_rows(subjects=("01", "10"), n_stories=4, n_features=1, **settings):
    listening = Toy(**{"duration": 12, "n_chans": 4, "snr": 0.3} | settings)
    return [
        {
            "recording": (recording := listening.recording(number, story)).signal.read(),
            "subject": subject,
            "sfreq": 64,
            "stimulus": recording.stimulus.read()[:n_features],
        }
        for number, subject in enumerate(subjects)
        for story in range(n_stories)
    ]


def run_process(*command, **options):
    """Run an installed script, and return its output; fail with its errors."""
    program, *arguments = map(str, command)
    done = subprocess.run(
        [BIN / program, *arguments], capture_output=True, text=True, timeout=400, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def call(main, *arguments):
    """Run a command in this process, which it leaves as it found it."""
    logger = logging.getLogger("neurolingua")
    with mock.patch.dict(os.environ), mock.patch.multiple(logger, handlers=[], propagate=True):
        return main(list(map(str, arguments)))


def command(main, capfd):
    """Return a function that calls ``main``, checks its status and returns what it printed."""

    def run(*arguments, status=0):
        capfd.readouterr()
        returned = call(main, *arguments)
        printed = capfd.readouterr()
        assert returned == status, printed.err
        return printed

    return run


@contextmanager
def room_for(n_bytes):
    """Make writes fail past ``n_bytes`` of a file, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        with mock.patch("sys.dont_write_bytecode", True):  # or the limit would cut it short too
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
