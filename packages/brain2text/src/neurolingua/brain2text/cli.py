"""The ``brain2text`` command."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from neurolingua.common.commands import shared_commands
from neurolingua.neurodata.commands import BriefErrors, Command, run
from neurolingua.neurodata.files import check_output

logger = logging.getLogger(__name__)

_DESCRIPTION = "Decode sentences from continuous MEG, EEG or EMG."
_HERE = "neurolingua.brain2text"
_COMMANDS = {
    **shared_commands("brain2text", "typists"),
    "decode": Command("print the sentences in a new recording", f"{_HERE}.cli:decode"),
    "export-arpa": Command("write a run's n-gram as an ARPA file", f"{_HERE}.cli:export_arpa"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``brain2text`` with ``argv``, or the process's arguments, and return the exit status."""
    return run("brain2text", _DESCRIPTION, _COMMANDS, argv)


def decode(arguments: Sequence[str]) -> None:
    """Run ``brain2text decode``."""
    parser = BriefErrors(prog="brain2text decode", description="Print a line per sentence.")
    parser.add_argument("run", type=Path, help="a run folder, or its model.ckpt")
    parser.add_argument("file", type=Path, help=".npy (channels by times), or a file MNE reads")
    parser.add_argument("--segments", type=Path, help="table of sentences: onset and duration")
    parser.add_argument("--subject", help="who was recorded; by default, a generic input layer")
    parser.add_argument("--sfreq", type=float, help="sampling rate of a .npy file, in Hz")
    parser.add_argument("--channels", type=Path, help="file with a .npy file's channel names")
    parser.add_argument("--llm", help="name or folder of the run's base LLM, if it has moved")
    parser.add_argument("--abstain", action="store_true", help="leave doubtful lines empty")
    parser.add_argument("--json", action="store_true", help="print all that is known, as JSON")
    args = parser.parse_args(arguments)

    import torch

    from neurolingua.brain2text.decoder import load
    from neurolingua.neurodata.channels import read_channel_names

    decoder = load(args.run, args.llm).to("cuda" if torch.cuda.is_available() else "cpu")
    channels = args.channels and read_channel_names(args.channels)
    transcript = decoder(args.file, args.sfreq, channels, args.subject, args.segments)
    if decoder.schema.simulated:
        logger.info("The model was trained on simulated data.")
    if not transcript:
        logger.warning("No sentence was found in %s.", args.file)
    for number, result in enumerate(transcript, start=1):
        if result.abstained:
            verdict = "is withheld" if args.abstain else "is doubtful"
            logger.warning("Sentence %d %s: confidence %.2f.", number, verdict, result.confidence)
    results = [result.withheld() if args.abstain else result for result in transcript]
    if args.json:
        print(json.dumps(list(map(asdict, results)), indent=2))
    elif results:
        print(*results, sep="\n")


def export_arpa(arguments: Sequence[str]) -> None:
    """Run ``brain2text export-arpa``."""
    parser = BriefErrors(prog="brain2text export-arpa", description="The space is written as |.")
    parser.add_argument("run", type=Path, help="a run folder, or its model.ckpt")
    parser.add_argument("--out", type=Path, required=True, help="the ARPA file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    args = parser.parse_args(arguments)
    check_output(args.out, [args.run, args.run / "model.ckpt"], args.overwrite)

    from neurolingua.brain2text.arpa import write_arpa
    from neurolingua.brain2text.decoder import load_ngram

    ngram = load_ngram(args.run)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_arpa(ngram, args.out)
    logger.info("Wrote %s.", args.out)
