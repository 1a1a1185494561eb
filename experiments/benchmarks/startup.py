"""Each command's top-level help, against that of MNE's command."""

from experiments.benchmarks.timing import Command, race


def run() -> None:
    """Race all four."""
    peer = Command("mne", "sys_info", "--help")
    for program in ("neurodata", "shine", "benji", "brain2text"):
        race(f"`{program} --help`", "`mne sys_info --help`", peer, Command(program, "--help"), 3)
