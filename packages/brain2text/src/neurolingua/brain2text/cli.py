"""The ``brain2text`` command."""

import itertools
import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurolingua.common.cli.commands import decoding_parser, shared_commands
from neurolingua.common.cli.many_files import decode_each, name_outputs
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.commands import BriefErrors, Command, run
from neurolingua.neurodata.io.files import atomic, check_output

if TYPE_CHECKING:
    from neurolingua.brain2text.decoding.loading import StoredDecoder
    from neurolingua.brain2text.decoding.sentence_decoder import Decoded
    from neurolingua.brain2text.decoding.stream.lsl import Chunk
    from neurolingua.brain2text.decoding.stream.stream import Stream
    from neurolingua.neurodata import Recording

logger = logging.getLogger(__name__)

Streams = Generator[tuple["Stream", Iterator["Chunk"]], None, None]

_LSL = "lsl:"
_DESCRIPTION = "Decode sentences from continuous MEG, EEG or EMG."
_HERE = "neurolingua.brain2text"
_FILE = ".npy (channels by times), or a file MNE reads"
_MAX_CHUNK = 3600  # s
_COMMANDS = {
    **shared_commands("brain2text", "typists"),
    "decode": Command("print the sentences in a new recording", f"{_HERE}.cli:decode"),
    "stream": Command("print sentences while they are typed", f"{_HERE}.cli:stream"),
    "adapt": Command("recalibrate a run on unlabelled recordings", f"{_HERE}.cli:adapt"),
    "export": Command("write a run's encoder as an ONNX file", f"{_HERE}.cli:export"),
    "export-arpa": Command("write a run's n-gram as an ARPA file", f"{_HERE}.cli:export_arpa"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``brain2text`` with ``argv``, or the process's arguments, and return the exit status."""
    return run("brain2text", _DESCRIPTION, _COMMANDS, argv)


def decode(arguments: Sequence[str]) -> None:
    """Run ``brain2text decode``."""
    parser = _decoding_parser("decode", "Decode recordings, and print a line per sentence.")
    parser.add_argument("files", type=Path, nargs="+", help=_FILE)
    parser.add_argument("--out", type=Path, help="a .txt file or a folder, in place of printing")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument("--json", action="store_true", help="print confidences and times too")
    args = _parse_files(parser, arguments)
    outputs = name_outputs(args, [".txt"], args.segments, args.channels)
    decoder, channels = _load(args)
    if args.adapt:
        decoder = _adapted(args, decoder, channels, args.files)

    def decode_file(file: Path, out: Path | None) -> object:
        if len(outputs) > 1:
            logger.info("Decoding %s.", file)
        found = decoder(file, args.sfreq, channels, args.subject, args.segments, (), args.pause)
        if not found:
            logger.warning("No sentence was found in %s.", file)
        results = [_judged(result, n, args.abstain) for n, result in enumerate(found, start=1)]
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            with atomic(out) as scratch:
                scratch.write_text("".join(f"{result}\n" for result in results), encoding="utf-8")
        elif results and not args.json:
            print(*(f"{file}\t" * (len(outputs) > 1) + str(line) for line in results), sep="\n")
        return list(map(asdict, results))

    decode_each(args, outputs, decode_file)


def adapt(arguments: Sequence[str]) -> None:
    """Run ``brain2text adapt``."""
    parser = _input_parser("adapt", "Recalibrate a subject's input layer, without labels.")
    parser.add_argument("files", type=Path, nargs="+", help=_FILE)
    parser.add_argument("--manifest", action="store_true", help="the files are manifests")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the result")
    args = _parse_files(parser, arguments)

    from neurolingua.brain2text.decoding.loading import check_new

    check_new(args.out)
    sources = _listed(args.files, args.subject) if args.manifest else args.files
    _adapted(args, *_load(args), sources).save(args.out)
    logger.info("Wrote %s.", args.out)


def _listed(manifests: Sequence[Path], subject: str | None) -> list["Recording"]:
    """Return the recordings of manifests: all if they are of one person, else the subject's."""
    from neurolingua.neurodata.sources import find_recordings, select_subjects

    listings = [listing for path in manifests for listing in find_recordings(path)]
    if len({listing.subject for listing in listings}) > 1:
        if subject is None:
            raise InputError("The manifest has several subjects. Name one with --subject.")
        listings = select_subjects(listings, [subject])
    return [listing.read() for listing in listings]


def _parse_files(parser: BriefErrors, arguments: Sequence[str]) -> Namespace:
    parser.add_argument("--segments", type=Path, help="table of sentences: onset and duration")
    args = parser.parse_args(arguments)
    if args.segments and len(args.files) > 1:
        parser.error("--segments describes one file. Give the files one by one.")
    return args


def _adapted(
    args: Namespace,
    decoder: "StoredDecoder",
    channels: Sequence[str] | None,
    sources: Sequence[Any],
) -> "StoredDecoder":
    options = {"sfreq": args.sfreq, "segments": args.segments, "pause": args.pause}
    return decoder.adapt(sources, args.subject, channels=channels, **options)


def stream(arguments: Sequence[str]) -> None:
    """Run ``brain2text stream``."""
    parser = _decoding_parser("stream", "Print sentences as they are typed, with a causal run.")
    parser.add_argument("file", nargs="?", default="-", help=f"{_FILE}; lsl:NAME; or - for a pipe")
    parser.add_argument(
        "--publish", metavar="NAME", help="send sentences as this LSL marker stream"
    )
    parser.add_argument("--save", type=Path, help="with --adapt: a new folder for the result")
    parser.add_argument("--chunk", type=float, default=0.2, help="seconds read at once (0.2)")
    parser.add_argument("--realtime", action="store_true", help="go at the recording's own pace")
    parser.add_argument(
        "--dtype",
        choices=("float32", "float64", "int16", "int32"),
        default="float32",
        help="of standard input: little-endian, all channels of each sample in turn (float32)",
    )
    args = parser.parse_intermixed_args(arguments)
    if not 0 < args.chunk <= _MAX_CHUNK:
        parser.error(f"A chunk must be above 0 and at most {_MAX_CHUNK} s, got {args.chunk:g}.")
    if args.save and not args.adapt:
        parser.error("--save keeps what --adapt learns. Add --adapt.")

    from neurolingua.brain2text.decoding.stream.live import partial_line
    from neurolingua.brain2text.decoding.stream.lsl import publisher
    from neurolingua.brain2text.decoding.stream.stream import Update

    decoder, channels = _load(args)
    decoder.check_causal()
    numbers = itertools.count(1)
    make_streams = _lsl_streams if args.file.startswith(_LSL) else _local_streams
    with (
        _recalibration(args, decoder) as (decoder, follow),
        closing(make_streams(args, decoder, channels)) as streams,
        publisher(args.publish) as publish,
        partial_line() as show_partial,
    ):

        def show(update: Update) -> None:
            show_partial(update.partial)
            for result in update.sentences:
                print(text := str(_judged(result, next(numbers), args.abstain)), flush=True)
                publish(text)

        for running, chunks in streams:
            follow(running)
            try:
                for chunk, time in chunks:
                    show(running.push(chunk, time))
            finally:  # Ctrl-C or a damaged file must not lose the sentence under way
                show(running.finish())
    if next(numbers) == 1:
        mend = args.file == "-" and f" Is the input {running.n_chans} channels of {args.dtype}?"
        logger.warning("No sentence was found.%s", mend or "")


@contextmanager
def _recalibration(
    args: Namespace, decoder: "StoredDecoder"
) -> Iterator[tuple["StoredDecoder", Callable[["Stream"], None]]]:
    """Yield the decoder and what attaches ``--adapt`` to a stream, and ``--save`` at the end."""
    from neurolingua.brain2text.decoding.loading import check_new
    from neurolingua.brain2text.decoding.recalibration import Recalibrator

    if not args.adapt:
        yield decoder, lambda _: None
        return
    if args.save:
        check_new(args.save)
    recalibrator, is_done = Recalibrator(decoder, args.subject), False
    is_replay = not (args.realtime or args.file == "-" or args.file.startswith(_LSL))
    try:
        yield recalibrator.decoder, partial(recalibrator.follow, waits=is_replay)
        is_done = True
    finally:  # Ctrl-C or a damaged file must not lose what was learned
        if is_done or recalibrator.n_updates:
            logger.info("%s", recalibrator)
            if args.save:
                recalibrator.decoder.save(args.save)
                logger.info("Wrote %s.", args.save)


def _local_streams(
    args: Namespace, decoder: "StoredDecoder", channels: Sequence[str] | None
) -> Streams:
    """Yield the one stream of a file or of standard input, with its chunks."""
    from neurolingua.brain2text.decoding.stream.live import paced, piped

    if args.file != "-":
        recording = decoder.open(args.file, args.sfreq, channels)
        running = decoder.stream_like(recording, args.subject, args.pause)
        running.waits |= not args.realtime
        source = running.chunks(recording, args.chunk)
    elif args.sfreq is None or sys.stdin.isatty():
        raise InputError("Name a file or lsl:NAME, or pipe raw samples in and give their --sfreq.")
    else:
        running = decoder.stream(args.sfreq, channels, args.subject, args.pause)
        n_times = max(1, round(args.chunk * args.sfreq))
        source = piped(sys.stdin.buffer, running.n_chans, n_times, args.dtype)
    chunks = paced(source, running.sfreq) if args.realtime else source
    yield running, ((chunk, None) for chunk in chunks)


def _lsl_streams(
    args: Namespace, decoder: "StoredDecoder", channels: tuple[str, ...] | None
) -> Streams:
    """Yield a stream, with its chunks, for each time that the source is found, until Ctrl-C."""
    from neurolingua.brain2text.decoding.segments import check_pause
    from neurolingua.brain2text.decoding.stream.live import on_interrupt
    from neurolingua.brain2text.decoding.stream.lsl import Receiver

    if not (name := args.file.removeprefix(_LSL)):
        raise InputError("Give the LSL stream's name, as in lsl:NAME.")
    check_pause(args.pause)  # these are checked before the wait
    decoder, settings = decoder.for_subject(args.subject), decoder.input_spec.preprocessing
    receiver = Receiver(name, args.sfreq, settings.project)
    with on_interrupt(receiver.stop.set), closing(receiver.connections()) as connections:
        for found, chunks in connections:
            modality = "emg" * settings.emg_features
            layout = replace(found, modality=modality, channels=channels or found.channels)
            yield decoder.stream_like(layout, args.subject, args.pause), chunks


def _decoding_parser(verb: str, description: str) -> BriefErrors:
    parser = _input_parser(verb, description)
    parser.add_argument("--abstain", action="store_true", help="leave doubtful lines empty")
    parser.add_argument("--adapt", action="store_true", help="recalibrate, without labels")
    return parser


def _input_parser(verb: str, description: str) -> BriefErrors:
    parser = decoding_parser(f"brain2text {verb}", description)
    parser.add_argument("--sfreq", type=float, help="sampling rate of an array or a pipe, in Hz")
    parser.add_argument("--channels", type=Path, help="file with an array's channel names")
    parser.add_argument("--pause", type=float, help="seconds of rest that end a sentence (1.5)")
    parser.add_argument("--llm", help="name or folder of the run's base LLM, if it has moved")
    parser.add_argument("--language-model", help="the search's pretrained model, if it has moved")
    return parser


def _load(args: Namespace) -> tuple["StoredDecoder", tuple[str, ...] | None]:
    """Return the run's decoder and the channels' names, and fill in the pause."""
    from neurolingua.brain2text.decoding.loading import load
    from neurolingua.brain2text.decoding.segments import PAUSE
    from neurolingua.neurodata.recordings.channels import read_channel_names

    args.pause = PAUSE if args.pause is None else args.pause
    decoder = load(args.run, args.llm, args.device, args.language_model)
    if decoder.input_spec.simulated:
        logger.info("The model was trained on simulated data.")
    return decoder, args.channels and read_channel_names(args.channels)


def _judged(result: "Decoded", number: int, abstain: bool) -> "Decoded":
    """Mark a doubtful sentence on standard error and, if asked to, withhold it."""
    if result.abstained:
        verdict = "is withheld" if abstain else "is doubtful"
        place = f"confidence {result.confidence:.2f}, at {result.onset:.1f} s"
        logger.warning("Sentence %d %s: %s.", number, verdict, place)
    return result.withheld() if abstain else result


def _parse_export(parser: BriefErrors, arguments: Sequence[str]) -> Namespace:
    parser.add_argument("run", type=Path, help="a run folder, or its model.ckpt")
    parser.add_argument("--out", type=Path, required=True, help="the file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    args = parser.parse_args(arguments)
    check_output(args.out, [args.run, args.run / "model.ckpt"], args.overwrite)
    return args


def export(arguments: Sequence[str]) -> None:
    """Run ``brain2text export``."""
    parser = BriefErrors(prog="brain2text export", description="Write the encoder as ONNX.")
    parser.add_argument("--subject", help="whose input layer to write; by default, the generic one")
    args = _parse_export(parser, arguments)

    from neurolingua.brain2text.decoding.decoder import Decoder
    from neurolingua.brain2text.decoding.export import to_onnx
    from neurolingua.common.storage.checkpoints import read_checkpoint

    model = to_onnx(Decoder.from_checkpoint(read_checkpoint(args.run, "brain2text")), args.subject)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with atomic(args.out) as scratch:
        scratch.write_bytes(model)
    logger.info("Wrote %s.", args.out)


def export_arpa(arguments: Sequence[str]) -> None:
    """Run ``brain2text export-arpa``."""
    parser = BriefErrors(
        prog="brain2text export-arpa", description="Write the n-gram; | is a space."
    )
    args = _parse_export(parser, arguments)

    from neurolingua.brain2text.decoding.arpa import write_arpa
    from neurolingua.brain2text.decoding.loading import load_ngram

    ngram = load_ngram(args.run)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_arpa(ngram, args.out)
    logger.info("Wrote %s.", args.out)
