"""The ``benji`` command."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from neurolingua.common.cli.commands import decoding_parser, shared_commands
from neurolingua.common.cli.many_files import decode_each, name_outputs
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.commands import BriefErrors, Command, run
from neurolingua.neurodata.io.files import check_output

logger = logging.getLogger(__name__)

_DESCRIPTION = "Rank words from EEG, MEG and fMRI, and generate the response to a word."
_COMMANDS = {
    **shared_commands("benji", "readers"),
    "decode": Command("rank words for each trial of a recording", "neurolingua.benji.cli:decode"),
    "generate": Command("write the response to a word", "neurolingua.benji.cli:generate"),
}
_SIMULATED = " The model was trained on simulated data."


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``benji`` with ``argv``, or with the process's arguments, and return the exit status."""
    return run("benji", _DESCRIPTION, _COMMANDS, argv)


def _parser(verb: str, description: str, output: str) -> BriefErrors:
    parser = decoding_parser(f"benji {verb}", description)
    parser.add_argument("--out", type=Path, required=True, help=f"the {output} file to write")
    parser.add_argument("--modality", help="eeg, meg or fmri, where that is not evident")
    parser.add_argument("--vectors", help="the run's vector file, for words that the run lacks")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument("--json", action="store_true", help="describe the output as JSON")
    return parser


def decode(arguments: Sequence[str]) -> None:
    """Run ``benji decode``."""
    parser = _parser(
        "decode",
        "Write a row per trial and candidate word or passage, best first.",
        "folder or .csv",
    )
    parser.add_argument("files", type=Path, nargs="+", help="MNE files, NIfTI, voxel tables, .npy")
    candidates = parser.add_mutually_exclusive_group()
    candidates.add_argument("--words", type=Path, help="candidates, one per line (trained words)")
    candidates.add_argument("--all-words", action="store_true", help="rank all that have a vector")
    candidates.add_argument(
        "--passages", type=Path, nargs="+", help="for a story run: timed transcripts, or .txt lines"
    )
    parser.add_argument("--onsets", type=float, nargs="+", help="seconds at which passages start")
    parser.add_argument("--confounds", type=Path, help="for a story run: a table of confounds")
    parser.add_argument(
        "--top", type=int, help="words to list per trial; by default all, or 10 of over 1,000"
    )
    parser.add_argument("--events", type=Path, help="a table or TextGrid with the words' onsets")
    parser.add_argument("--average", action="store_true", help="pool the trials of each event text")
    parser.add_argument("--abstain", action="store_true", help="leave out doubtful trials")
    parser.add_argument("--min-confidence", type=float, help="abstain below this (1 / sqrt(words))")
    rate = parser.add_mutually_exclusive_group()
    rate.add_argument("--sfreq", type=float, help="sampling rate of a .npy file, in Hz")
    rate.add_argument("--tr", type=float, help="seconds per volume, if not the NIfTI header's")
    parser.add_argument("--tmin", type=float, help="second at which a .npy file's epochs start")
    parser.add_argument("--channels", type=Path, help="file with a .npy file's channel names")
    args = parser.parse_args(arguments)
    if (args.events or args.confounds) and len(args.files) > 1:
        parser.error("--events and --confounds describe one file. Decode the files one by one.")
    if args.tr is not None and not 0 < args.tr < 100:
        parser.error(f"the repetition time, --tr, is in seconds; got {args.tr:g}.")
    if args.onsets and not args.passages:
        parser.error("--onsets places --passages. For words, give --events.")
    inputs = args.words, args.events, args.confounds, *(args.passages or ())
    outputs = name_outputs(args, [".csv"], *inputs)

    from neurolingua.benji.loading import load
    from neurolingua.benji.stories.decoder import StoryDecoder
    from neurolingua.neurodata.io.tables import write_table
    from neurolingua.neurodata.recordings.channels import read_channel_names

    decoder, words = load(args.run, args.vectors, args.device), args.words
    if is_story := isinstance(decoder, StoryDecoder):
        unused = "all_words", "average", "tmin"
        own = {"passages": args.passages, "onsets": args.onsets or [0], "confounds": args.confounds}
    else:
        unused = "passages", "onsets", "confounds"
        own = {"tmin": args.tmin, "modality": args.modality, "average": args.average}
    if wrong := [name.replace("_", "-") for name in unused if getattr(args, name)]:
        kind = "stories" if is_story else "single words"
        raise InputError(f"{args.run} is a model of {kind}, which takes no --{wrong[0]}.")
    if args.all_words:
        if decoder.model.lexicon.checksum:
            raise InputError("The run keeps only its own words' vectors. Name all with --vectors.")
        words = decoder.model.lexicon.vectors.words

    def decode_file(file: Path, out: Path) -> object:
        ranked = decoder(
            file,
            words,
            args.subject,
            events=args.events,
            sfreq=1 / args.tr if args.tr else args.sfreq,
            channels=args.channels and read_channel_names(args.channels),
            top=args.top,
            min_confidence=args.min_confidence,
            **own,
        )
        best = ranked[ranked["rank"] == 1]
        if n_doubtful := int(best["abstained"].sum()):
            fate = "are left out" if args.abstain else "are marked as abstained"
            logger.warning("%d of %d trials are doubtful, and %s.", n_doubtful, len(best), fate)
        out.parent.mkdir(parents=True, exist_ok=True)
        write_table(out, ranked[~ranked["abstained"]] if args.abstain else ranked)
        n_written = len(best) - n_doubtful * args.abstain
        record = decoder.model if is_story else decoder.model.record
        written = f"{n_written} trial" + "s" * (n_written != 1)
        logger.info("Wrote %s: %s.%s", out, written, _SIMULATED * record.simulated)
        return {"out": str(out), "n_trials": len(best), "n_abstained": n_doubtful}

    decode_each(args, outputs, decode_file)


def generate(arguments: Sequence[str]) -> None:
    """Run ``benji generate``."""
    output = "-ave.fif (EEG, MEG), .nii.gz (fMRI) or .csv (voxels without a grid)"
    parser = _parser("generate", "Write the response that a word is expected to evoke.", output)
    parser.add_argument(
        "word", help="any word that has a vector or, for a story run, a timed transcript"
    )
    args = parser.parse_args(arguments)
    if not args.out.name.endswith((".fif", ".nii", ".nii.gz", ".csv")):
        parser.error(f"the file to write must end in {output}; got {args.out}.")
    check_output(args.out, [args.run, Path(args.word)], args.overwrite)

    from neurolingua.benji.decoding import responses
    from neurolingua.benji.loading import load
    from neurolingua.benji.stories.decoder import StoryDecoder

    decoder = load(args.run, args.vectors, args.device)
    if isinstance(decoder, StoryDecoder):
        names = responses.choose_layouts([decoder.listener(args.subject).layout], args.out)
        response, is_simulated = decoder.generate(args.word, args.subject), decoder.model.simulated
    else:
        keys, model = decoder.keys(args.subject, args.modality), decoder.model
        names = responses.choose_layouts([model.transforms[key].layout for key in keys], args.out)
        is_simulated = model.record.simulated
        response, *others = (decoder.generate(args.word, args.subject, name) for name in names)
        if others:
            response.add_channels(others)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    responses.save(response, args.out)
    logger.info("Wrote %s: %s.%s", args.out, " and ".join(names), _SIMULATED * is_simulated)
    if args.json:
        print(json.dumps({"out": str(args.out), "modalities": names}))
