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
_ATTENTION = {
    "window": (float, "seconds per decision (2)"),
    "dwell": (float, "seconds to expect between switches; more is steadier and slower (60)"),
    "trigger": (str, "the code or annotation at which both talkers start"),
    "onset": (float, "seconds to their start, from the trigger or else the first sample (0)"),
    "stimulus_sfreq": (float, "the rate of their features, in Hz (the recording's)"),
    "audio_channel": (str, "left, right or mix, of each talker's own stereo file"),
}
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
        "a .csv file has that alone, at each input sample, as the 2025 PNPL competition took it. "
        "With --talkers, write a .csv table of who is attended, window by window.",
    )
    parser.add_argument("files", type=Path, nargs="+", help="recordings, or .npy arrays")
    parser.add_argument("--out", type=Path, required=True, help="the file to write, or a folder")
    parser.add_argument(
        "--format", choices=_FORMATS, help="of the files, if --out is a folder (npy)"
    )
    parser.add_argument("--sfreq", type=float, help="sampling rate of a .npy file, in Hz")
    parser.add_argument("--channels", type=Path, help="file with a .npy file's channel names")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument("--json", action="store_true", help="describe the output as JSON")
    group = parser.add_argument_group("attention")
    sounds = "audio or features of talkers A and B, or one stereo file with A on the left"
    group.add_argument("--talkers", type=Path, nargs="+", metavar="SOUND", help=sounds)
    for name, (kind, text) in _ATTENTION.items():
        group.add_argument(f"--{name}", type=kind, help=text)
    args = parser.parse_args(arguments)
    options = {name: value for name in _ATTENTION if (value := getattr(args, name)) is not None}
    if options and not args.talkers:
        parser.error(f"--{next(iter(options))} is for attention. Add --talkers, or leave it out.")
    formats = ["csv"] if args.talkers else [args.format] if args.format else _FORMATS
    suffixes = [f".{name}" for name in formats]
    outputs = name_outputs(args, suffixes, args.channels, *args.talkers or ())

    from neurolingua.neurodata.io.tables import write_table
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

    def follow_attention(file: Path, out: Path) -> object:
        table = decoder.attention(file, args.talkers, args.sfreq, channels, args.subject, **options)
        out.parent.mkdir(parents=True, exist_ok=True)
        write_table(out, table)
        share = float((table["attended"] == "A").mean())
        summary = f"talker A is attended in {share:.0%} of {len(table)} windows"
        logger.info("Wrote %s: %s.%s", out, summary, note)
        return {"out": str(out), "n_windows": len(table), "share_a": share}

    work = follow_attention if args.talkers else decode_file
    decode_each(args, outputs, work, can_fork=decoder.device.type == "cpu")
