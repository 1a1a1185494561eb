"""The ``shine`` command."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from neurolingua.common.cli.commands import decoding_parser, shared_commands
from neurolingua.neurodata.io.commands import Command, run
from neurolingua.neurodata.io.files import atomic, check_output

logger = logging.getLogger(__name__)

_DESCRIPTION = "Reconstruct the envelope and Mel bands of heard speech from EEG or MEG."
_COMMANDS = {
    **shared_commands("shine", "listeners"),
    "decode": Command("reconstruct speech from a new recording", "neurolingua.shine.cli:decode"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``shine`` with ``argv``, or with the process's arguments, and return the exit status."""
    return run("shine", _DESCRIPTION, _COMMANDS, argv)


def decode(arguments: Sequence[str]) -> None:
    """Run ``shine decode``."""
    parser = decoding_parser(
        "shine decode",
        "Write (targets, times), envelope first, at the run's rate; or, to a .csv "
        "file, the speech detected at each sample of FILE, as the 2025 PNPL competition took it.",
    )
    parser.add_argument("file", type=Path, help=".npy (channels by times), .npz, .h5 or MNE file")
    parser.add_argument("--out", type=Path, required=True, help="the .npy or .csv file to write")
    parser.add_argument("--sfreq", type=float, help="sampling rate of a .npy file, in Hz")
    parser.add_argument("--channels", type=Path, help="file with a .npy file's channel names")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument("--json", action="store_true", help="describe the output as JSON")
    args = parser.parse_args(arguments)
    if args.out.suffix not in (".npy", ".csv"):
        parser.error(f"--out must end in .npy or .csv, got {args.out}.")
    check_output(args.out, [args.file], args.overwrite)

    import numpy as np

    from neurolingua.neurodata.recordings.channels import read_channel_names
    from neurolingua.shine.decoding.decoder import load

    decoder = load(args.run, args.device)
    channels = args.channels and read_channel_names(args.channels)
    is_table = args.out.suffix == ".csv"
    apply = decoder.detect_speech if is_table else decoder
    output = apply(args.file, args.sfreq, channels, args.subject)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with atomic(args.out) as scratch:
        if is_table:
            # Eight decimals keep every float32 on its own side of 0.5.
            rows = np.c_[np.arange(len(output)), output]
            np.savetxt(scratch, rows, "%d,%.8f", header="idx,speech_prob", comments="")
        else:
            np.save(scratch, output)
    note = " The model was trained on simulated data." if decoder.input_spec.simulated else ""
    rate = "the input's rate" if is_table else f"{decoder.sfreq:g} Hz"
    logger.info("Wrote %s: shape %s at %s.%s", args.out, output.shape, rate, note)
    if args.json:
        described = {"out": str(args.out), "shape": output.shape}
        print(json.dumps(described if is_table else described | {"sfreq": decoder.sfreq}))
