"""The ``shine`` command."""

import logging
from collections.abc import Sequence
from pathlib import Path

from neurolingua.common.cli.commands import decoding_parser, shared_commands
from neurolingua.common.cli.many_files import decode_each, name_outputs
from neurolingua.neurodata.io.commands import Command, run

logger = logging.getLogger(__name__)

_DESCRIPTION = "Reconstruct the envelope and Mel bands of heard speech from EEG or MEG."
_FORMATS = ("npy", "csv", "fif")
_COMMANDS = {
    **shared_commands("shine", "listeners"),
    "decode": Command("reconstruct speech from new recordings", "neurolingua.shine.cli:decode"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``shine`` with ``argv``, or with the process's arguments, and return the exit status."""
    return run("shine", _DESCRIPTION, _COMMANDS, argv)


def decode(arguments: Sequence[str]) -> None:
    """Run ``shine decode``."""
    parser = decoding_parser(
        "shine decode",
        "Write (targets, times), envelope first, at the run's rate. If the run detects speech, "
        "a .csv file has that alone, at each input sample, as the 2025 PNPL competition took it.",
    )
    parser.add_argument("files", type=Path, nargs="+", help=".npy (channels by times), or MNE's")
    parser.add_argument("--out", type=Path, required=True, help="the file to write, or a folder")
    parser.add_argument("--format", choices=_FORMATS, help="in a folder (npy)")
    parser.add_argument("--sfreq", type=float, help="sampling rate of a .npy file, in Hz")
    parser.add_argument("--channels", type=Path, help="file with a .npy file's channel names")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument("--json", action="store_true", help="describe the output as JSON")
    args = parser.parse_args(arguments)
    suffixes = [f".{name}" for name in ([args.format] if args.format else _FORMATS)]
    outputs = name_outputs(args, suffixes, args.channels)

    from neurolingua.neurodata.recordings.channels import read_channel_names
    from neurolingua.shine.decoding.decoder import load
    from neurolingua.shine.decoding.outputs import write_output

    decoder = load(args.run, args.device)
    channels = args.channels and read_channel_names(args.channels)
    note = " The model was trained on simulated data." if decoder.input_spec.simulated else ""

    def decode_file(file: Path, out: Path) -> object:
        is_submission = out.suffix == ".csv" and "speech" in decoder.targets
        apply = decoder.detect_speech if is_submission else decoder
        write_output(out, output := apply(file, args.sfreq, channels, args.subject), decoder)
        rate = "the input's rate" if is_submission else f"{decoder.sfreq:g} Hz"
        logger.info("Wrote %s: shape %s at %s.%s", out, output.shape, rate, note)
        described = {"out": str(out), "shape": output.shape}
        return described if is_submission else described | {"sfreq": decoder.sfreq}

    decode_each(args, outputs, decode_file, can_fork=decoder.device.type == "cpu")
