import contextlib
import io
import itertools
import json
import os
import pty
import re
import subprocess
import sys
import threading
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import mne
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from scipy.signal import resample_poly

from neurolingua.brain2text import Architecture, AsynchronousEncoder, CausalEncoder, load
from neurolingua.brain2text.cli import main
from neurolingua.brain2text.data.batches import Inputs
from neurolingua.brain2text.data.examples import GENERIC, Example, scale_recording
from neurolingua.brain2text.decoding.stream import live
from neurolingua.brain2text.decoding.stream.frames import FrameStream
from neurolingua.brain2text.decoding.stream.timestamps import GapFinder
from neurolingua.brain2text.evaluation.predictions import read_predictions
from neurolingua.common.decoding.input_spec import InputSpec
from neurolingua.common.storage.checkpoints import read_checkpoint, write_checkpoint
from neurolingua.neurodata import PRESETS, ArraySignal, InputError, open_recording
from tests.brain2text.conftest import TEXTS, TINY
from tests.brain2text.typists import CHANNELS, SFREQ, WORDS, sentences, typing, write_source
from tests.helpers import BIN, ROOT, call

NEW = [text for text in sentences(70) if text not in TEXTS][:4]
SIGNAL, EVENTS = typing(NEW, seed=6)
SPANS = np.array([event[:2] for event in EVENTS if event[3] == "sentence"])


@pytest.fixture(scope="module")
def causal_run(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "causal"
    options = (
        *TINY,
        "--model.encoder.kind=causal",
        "--data.rest=0.5",
        "--data.preprocessing.highpass",
        "0.2",
    )
    assert call(main, "fit", "--data.source", source, "--out", out, *options) == 0
    return out


@pytest.fixture(scope="module")
def decoder(causal_run):
    return load(causal_run)


@pytest.fixture(scope="module")
def transcript(decoder):
    return decoder(SIGNAL, SFREQ)


@pytest.fixture
def file(tmp_path):
    np.save(path := tmp_path / "typing.npy", SIGNAL)
    return path, "--sfreq", SFREQ


def cer(results, references=NEW):
    pairs = zip(map(str, results), references, strict=True)
    return np.mean([Levenshtein.distance(text, true) / len(true) for text, true in pairs])


def follow(stream, chunks):
    updates = [*(stream.push(*chunk) for chunk in chunks), stream.finish()]
    return [s for u in updates for s in u.sentences], [f for u in updates for f in u.faults]


def test_sentences_are_found_from_the_signal_alone(decoder, transcript):
    assert cer(transcript) < 0.1
    errors = np.abs([(result.onset, result.duration) for result in transcript] - SPANS)
    assert np.median(errors) < 0.15
    assert errors.max() < 1
    assert len(decoder(SIGNAL, SFREQ, pause=5)) == 1


def test_segments_decode_as_in_test(decoder, causal_run, recordings):
    signal, events = recordings["01"]
    spans = [event[:2] for event in events if event[3] == "sentence"]
    decoded = dict(zip(TEXTS, decoder(signal, SFREQ, subject="01", segments=spans), strict=True))
    table = read_predictions(causal_run / "predictions.csv").query("subject == '01'")
    assert [decoded[text].text for text in table["reference"]] == list(table["prediction"])
    assert cer(table["prediction"], table["reference"]) < 0.1


@settings(max_examples=12, deadline=None)
@given(st.lists(st.integers(0, 40) | st.integers(0, 900), min_size=1, max_size=5).filter(any))
def test_any_chunks_give_what_decode_gives(decoder, transcript, sizes):
    cuts = np.cumsum(sizes * (SIGNAL.shape[1] // sum(sizes)), dtype=int)
    assert follow(decoder.stream(SFREQ), zip(np.hsplit(SIGNAL, cuts)))[0] == transcript


def test_text_appears_while_the_sentence_is_typed(decoder):
    stream, (onset, duration) = decoder.stream(SFREQ), SPANS[0]
    assert stream.lookahead <= 0.4
    assert not stream.push(SIGNAL[:, : (start := int(onset * SFREQ))]).partial
    update = stream.push(SIGNAL[:, start : int((onset + duration) * SFREQ)])
    assert not update.sentences
    assert len(update.partial) >= 5
    assert cer([update.partial], [NEW[0][: len(update.partial)]]) < 0.3
    assert len(stream.finish().sentences) == 1
    with pytest.raises(InputError, match="finished"):
        stream.push(SIGNAL)


def test_rate_unit_order_and_extra_channels_do_not_matter(decoder):
    fast = 1e-13 * (40 + resample_poly(SIGNAL[::-1], 5, 1, axis=1))
    extra = np.vstack([np.full(fast.shape[1], np.nan), fast])
    found, faults = follow(decoder.stream(5 * SFREQ, ["STI 014", *CHANNELS[::-1]]), [[extra]])
    assert cer(found) < 0.1
    assert not faults


def random_frames(preprocessing, sfreq, n_raw, **shape):
    """Return functions from raw samples to log-probabilities: as a stream, and as in training."""
    n_chans = n_raw * (4 if preprocessing.emg_features else 1)
    layout = open_recording(np.zeros((n_raw, 1000)), sfreq)
    names = preprocessing.prepare_signal(layout).channels
    input_spec = InputSpec(preprocessing, n_chans, names, ("01",), True)
    torch.manual_seed(0)
    encoder = CausalEncoder(n_chans, 1, 5, preprocessing.sfreq, Architecture("causal", **shape))

    def streamed(data):
        stream = FrameStream(encoder.eval(), input_spec, layout, 0)
        blocks = [stream.push(block) for block in np.array_split(data, 23, axis=1)]
        blocks.append(stream.push(data[:, :0], is_last=True))
        times = stream.start + np.arange(sum(len(b.log_probs) for b in blocks)) / stream.rate
        ends = times + stream.filter.lookahead + encoder.lookahead
        return np.vstack([b.log_probs for b in blocks if len(b.log_probs)]), times, ends

    @torch.no_grad()
    def at_once(data):
        signal = scale_recording(
            input_spec.prepare(open_recording(data, sfreq)), preprocessing
        ).read()
        padded = torch.nn.functional.pad(torch.from_numpy(signal).T[None], (0, 0, 0, 50))
        encoded = encoder.eval()(Inputs(padded, torch.tensor([signal.shape[1]]), torch.tensor([0])))
        return encoded.logits[0, : encoded.lengths[0]].log_softmax(dim=1).numpy()

    return streamed, at_once


MEG, EMG = (replace(PRESETS[name], causal=True) for name in ("brain2qwerty", "emg"))
SETUPS = [
    (MEG, 1000, {"conv_width": 128, "width": 256, "n_layers": 2, "virtual_channels": 4}),
    (MEG, 333.3, {"conv_width": 8, "width": 8, "n_layers": 3, "lookahead": 0.1}),
    (
        replace(EMG, sfreq=50),
        600,
        {"conv_width": 8, "width": 8, "n_layers": 2, "labels_per_frame": 2},
    ),
]


@pytest.mark.parametrize(("preprocessing", "sfreq", "shape"), SETUPS)
def test_a_stream_gives_the_frames_of_training_and_reads_no_further_ahead(
    preprocessing, sfreq, shape
):
    streamed, at_once = random_frames(preprocessing, sfreq, 3, **shape)
    data = np.random.default_rng(0).standard_normal((3, round(7.03 * sfreq)), np.float32)
    frames, times, ends = streamed(data)
    assert (ends - times).max() <= 0.4
    # The first frames have no signal yet, and a stream knows that they are blank.
    np.testing.assert_allclose(frames[6:], at_once(data)[6:], atol=1e-4)
    for cut, value in [(round(3.3 * sfreq), 100), (round(5.01 * sfreq), np.nan)]:
        changed = data.copy()
        changed[:, cut:] = value
        is_same = (streamed(changed)[0] == frames).all(axis=1)
        assert is_same[ends < cut / sfreq - 1e-9].all()
        assert not is_same[ends > cut / sfreq + 0.1].any()


def test_a_causal_encoder_with_room_for_all_convolutions_computes_them_as_its_teacher():
    shape = Architecture(conv_width=8, width=8, n_layers=1, lookahead=1.0)
    teacher, student = (
        kind(3, 1, 5, 50, shape).eval() for kind in (AsynchronousEncoder, CausalEncoder)
    )
    student.take_weights(teacher.state_dict())
    inputs = Inputs(torch.randn(1, 200, 3), torch.tensor([200]), torch.tensor([0]))
    ours, theirs = (encoder(inputs).early_logits[0, 10:-10] for encoder in (student, teacher))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_rest_gives_no_words_and_costs_no_memory(decoder):
    stream, rng, sizes = decoder.stream(SFREQ), np.random.default_rng(0), []
    stream.push(SIGNAL[:, : round(SPANS[3, 0] - 0.5) * SFREQ])
    stream.push(rng.standard_normal((len(CHANNELS), 5 * SFREQ)))
    assert not stream.push(rng.standard_normal((len(CHANNELS), 60 * SFREQ))).sentences
    tracemalloc.start()
    for _ in range(3):
        assert not stream.push(rng.standard_normal((len(CHANNELS), 8 * SFREQ))).partial
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 20_000


def test_scattered_characters_are_not_shown(decoder):
    signal = np.hstack([SIGNAL, np.random.default_rng(0).standard_normal((6, 12 * SFREQ))])
    (onsets,) = np.nonzero([kind == "key" for *_, kind in EVENTS])
    for number, key in enumerate(onsets[:6]):  # one every 1.2 s, so no pause ends them
        at, source = SIGNAL.shape[1] + 150 + 60 * number, round(EVENTS[key][0] * SFREQ)
        signal[:, at - 3 : at + 5] = SIGNAL[:, source - 3 : source + 5]
    stream = decoder.stream(SFREQ)
    stream.push(signal[:, : (start := SIGNAL.shape[1] + 140)])
    assert not any(stream.push(chunk).partial for chunk in np.array_split(signal[:, start:], 50, 1))


def test_typing_without_a_pause_is_cut_between_words(decoder, monkeypatch):
    monkeypatch.setattr("neurolingua.brain2text.decoding.stream.endpoints.MAX_SECONDS", 6)
    found = decoder(typing([text := " ".join(NEW * 2)], seed=1)[0], SFREQ)
    assert len(found) >= 3
    assert max(result.duration for result in found) < 4
    assert cer([" ".join(map(str, found))], [text]) < 0.15


@pytest.mark.parametrize(
    ("rows", "value", "message"),
    [
        (slice(None), np.nan, r"A gap or NaN at 5\.\d s on all channels"),
        (1, np.inf, r"A gap or NaN at 5\.\d s on Cz"),
        (1, 1e4, r"A flat signal at 5\.\d s on Cz"),
        (slice(None), 0, r"A flat signal at 5\.\d s on all channels"),
    ],
)
def test_a_fault_is_reported_once_and_decoding_recovers(decoder, rows, value, message, caplog):
    broken = SIGNAL.copy()
    broken[rows, round(5.5 * SFREQ) : round(SPANS[2, 0] - 1) * SFREQ] = value
    found, (failed, recovered) = follow(decoder.stream(SFREQ), [[broken]])
    assert re.match(message, failed)
    assert "is back" in recovered
    assert failed in caplog.text
    assert cer([found[0], *found[-2:]], [NEW[0], *NEW[2:]]) < 0.1
    assert len(found) == 3 or rows == 1


def test_a_channel_is_back_only_after_its_last_fault(decoder):
    broken = SIGNAL.copy()
    broken[1, 2 * SFREQ : 9 * SFREQ], broken[1, 4 * SFREQ : 7 * SFREQ] = 0, np.nan
    _, faults = follow(decoder.stream(SFREQ), [[broken]])
    assert [fault.split(" s on")[0] for fault in faults[1:]] == [
        "A gap or NaN at 4.0",
        "The signal is back since 9.0",
    ]


@pytest.mark.filterwarnings("error")
def test_samples_that_overflow_do_not_end_the_stream(decoder):
    faint = 1e-42 * SIGNAL[:, : 6 * SFREQ].astype(float)  # as bytes of another type may read
    found, _ = follow(decoder.stream(SFREQ), [[faint], [np.full((6, SFREQ), 1e300)], [SIGNAL]])
    assert all(np.isfinite(result.confidence) for result in found)


def test_a_gap_in_time_ends_the_sentence_and_keeps_the_clock(decoder, transcript):
    cut, resumed = round(SPANS[1].sum() * SFREQ) + 10, round((SPANS[2, 0] - 0.5) * SFREQ)
    chunks = [
        (SIGNAL[:, :100], 500.0),
        (SIGNAL[:, 100:cut], 502.02),  # jitter is no gap
        (SIGNAL[:, resumed:], 500.02 + 1e6 + resumed / SFREQ),
    ]
    found, (lost, back) = follow(decoder.stream(SFREQ), chunks)
    assert "gap" in lost
    assert "back since 10000" in back
    assert cer(found) < 0.15
    assert found[3].onset == pytest.approx(1e6 + transcript[3].onset, abs=0.1)


@pytest.mark.parametrize(
    ("chunk", "time", "message"),
    [
        (SIGNAL[:, :9].T, None, r"shape \(6, n_times\)"),
        (SIGNAL[:, 0], None, r"shape \(6, n_times\)"),
        (SIGNAL.astype(complex), None, "real numbers"),
        (SIGNAL, np.nan, "number of seconds"),
    ],
)
def test_a_wrong_chunk_is_refused(decoder, chunk, time, message):
    with pytest.raises(InputError, match=message):
        decoder.stream(SFREQ).push(chunk, time)


def test_the_documented_acquisition_loop(causal_run, capsys):
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/streaming.md").read_text(), re.S)
    exec(block, names := {})
    times = 1e5 + np.arange(SIGNAL.shape[1]) / SFREQ
    chunks = [(SIGNAL.T[a : a + 7].tolist(), times[a : a + 7]) for a in range(0, len(times), 7)]
    chunks.insert(3, ([], []))

    def pull_chunk(timeout):
        if not chunks:
            raise KeyboardInterrupt
        return chunks.pop(0)

    names["transcribe"](causal_run, SimpleNamespace(pull_chunk=pull_chunk), SFREQ, CHANNELS)
    assert (
        cer([line.split("\r")[-1].strip() for line in capsys.readouterr().out.split("\n")[:-1]])
        < 0.1
    )


def test_a_pipe_gets_the_lines_of_decode(brain2text, causal_run, file, transcript):
    assert brain2text("decode", causal_run, *file).out == f"{transcript}\n"
    assert brain2text("stream", causal_run, *file, "--chunk", 0.013).out == f"{transcript}\n"


def test_standard_input_is_read_as_raw_samples(brain2text, causal_run, transcript, monkeypatch):
    data = SIGNAL.T.astype("<f8").tobytes() + b"\0"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    printed = brain2text("stream", causal_run, "--sfreq", SFREQ, "-", "--dtype", "float64")
    assert printed.out == f"{transcript}\n"
    assert "ends within a sample" in printed.err


def test_a_recording_over_lsl_gives_the_lines_of_decode_also_after_a_restart(
    causal_run, decoder, tmp_path
):
    alone = ["unshare", "-rn" if os.geteuid() else "-n"]
    if subprocess.run(["env", *alone, "true"], check=False).returncode:
        outcome = pytest.fail if os.environ.get("CI") else pytest.skip
        outcome("LSL is tested in a network namespace, and unshare cannot make one here.")
    # Channels in another order, one that only its type tells apart, and a projector.
    signal = np.vstack([SIGNAL[::-1], np.full(SIGNAL.shape[1], np.nan)])
    info = mne.create_info([*CHANNELS[::-1], "X"], SFREQ, ["eeg"] * 6 + ["ecg"])
    raw = mne.io.RawArray(signal[:, : round((SPANS[-1].sum() + 1) * SFREQ)], info, verbose="error")
    raw.set_eeg_reference(projection=True, verbose="error")
    raw.save(file := tmp_path / "typing_raw.fif", verbose="error")
    lines = [result.text for result in decoder(file)]
    lab = sys.executable, ROOT / "tests/brain2text/lsl_lab.py", file, str(len(lines))
    command = [*alone, *lab, BIN / "brain2text", "stream", causal_run]
    # Without multicast, LSL finds only the newest source, unless it is told to ask at every port.
    (tmp_path / "lsl_api.cfg").write_text(
        "[multicast]\nResolveScope = machine\n[lab]\nKnownPeers = {127.0.0.1}\n"
    )
    options = {"capture_output": True, "text": True, "timeout": 400, "cwd": tmp_path}
    done = subprocess.run(command, check=False, **options)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["status"] == 0, seen["err"]
    assert seen["out"].splitlines() == seen["sent"] == lines * 2
    assert len(lines) == 4
    assert seen["twins"] == "2 LSL streams are named twin. Rename one."
    assert seen["err"].count("has dropped out") == seen["err"].count("A gap") == 1


@pytest.mark.parametrize("seed", range(5))
def test_gaps_are_told_from_jitter(seed):
    rng, finder, numbers = np.random.default_rng(seed), GapFinder(1, 250), np.arange(15_000)
    numbers = np.delete(numbers, np.r_[4000:4100, 9000:11_000])
    stamps = 7e4 + 1.0005 * numbers / 250 + rng.exponential(0.02, len(numbers) // 10).repeat(10)
    stamps[2000:2150] = stamps[2150]  # a stall, after which all samples come at once
    cuts = np.sort(rng.integers(0, len(numbers), 700))
    pairs = zip(np.split(numbers[None], cuts, axis=1), np.split(stamps, cuts), strict=True)
    chunks = [chunk for pair in pairs for chunk in finder.push(*pair)]
    chunks += finder.push(np.empty((1, 0)), np.empty(0), is_last=True)
    np.testing.assert_array_equal(np.hstack([chunk[0] for chunk, _ in chunks]), numbers)
    assert max(abs(time - chunk[0, 0] / 250) for chunk, time in chunks) < 0.02


def test_a_slow_language_model_holds_up_no_samples(decoder, transcript):
    may_answer, handed = threading.Event(), []

    class Slow(type(decoder.tuned)):
        def __call__(self, encoded):
            assert may_answer.wait(60)
            return super().__call__(encoded)

    stream = replace(decoder, sentence_decoder=Slow(**vars(decoder.tuned))).stream(SFREQ)
    stream.waits = False
    stream.on_sentence.append(lambda *pair: handed.append(pair))
    update = stream.push(SIGNAL)
    assert not update.sentences
    assert cer([update.partial], [" ".join(NEW)]) < 0.15
    may_answer.set()
    assert stream.finish().sentences == transcript == [sentence for sentence, _ in handed]
    examples = [Example(ArraySignal(signal.T), GENERIC) for _, signal in handed]
    assert cer(decoder.apply(examples, decoder.tuned)) < 0.1


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_in_a_push_loses_no_sentence(decoder, transcript, error):
    def fail_once(sentence, signal):
        if sentence == transcript[1]:
            raise error

    (stream := decoder.stream(SFREQ)).on_sentence.append(fail_once)
    with pytest.raises(error):
        stream.push(SIGNAL)
    assert stream.finish().sentences == transcript


@pytest.mark.parametrize(("sfreq", "n_warnings"), [(50.05, 0), (100, 1), (45, 1)])
def test_stamps_that_belie_the_rate_are_reported(sfreq, n_warnings, caplog):
    finder, stamps = GapFinder(1, 50), np.arange(3000) / sfreq
    stamps[300:] += 8 * (not n_warnings)  # a gap is no change of rate
    for part in np.array_split(stamps, 200):
        list(finder.push(part[None], part))
    assert caplog.text.count(f"give {sfreq:g} Hz, not 50") == len(caplog.records) == n_warnings


def test_a_stream_takes_another_input_layer(decoder):
    stream, (matrix, bias) = decoder.stream(SFREQ), decoder.network.sensors.fold(torch.tensor([0]))
    stream.set_input_layer(matrix.flip(1), bias)
    assert cer(follow(stream, [[SIGNAL[::-1]]])[0]) < 0.1


def test_a_terminal_gets_text_in_place_at_the_recordings_pace(
    causal_run, file, transcript, monkeypatch
):
    reading, writing = pty.openpty()
    os.set_blocking(reading, False)
    shown, waits = bytearray(), []

    def sleep(seconds):
        waits.append(seconds)
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(reading, 2**16))

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(live, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: sum(waits)))
    with os.fdopen(writing, "w") as terminal, contextlib.redirect_stdout(terminal):
        assert call(main, "stream", causal_run, *file, "--realtime") == 0
        assert sum(waits) == pytest.approx(SIGNAL.shape[1] / SFREQ)
        sleep(0)
    os.close(reading)
    lines = [line.split("\x1b[2K") for line in shown.decode().split("\r\n")[:4]]
    plain = [[re.sub(r"\x1b\[[\d?;]*\w|\r", "", state) for state in line] for line in lines]
    assert [states[-1] for states in plain] == [result.text for result in transcript]
    assert all(len({*states}) > 3 for states in plain)


def test_a_files_bad_spans_and_channels_are_reported(brain2text, causal_run, tmp_path):
    raw = mne.io.RawArray(SIGNAL, mne.create_info(CHANNELS, SFREQ, "eeg"), verbose="error")
    raw.annotations.append(*(SPANS[1] + [-0.3, 0.6]), "BAD_motion")
    raw.info["bads"] = ["Cz"]
    raw.save(path := tmp_path / "bad_raw.fif", verbose="error")
    printed = brain2text("stream", causal_run, path)
    assert printed.out == brain2text("decode", causal_run, path).out
    assert len(printed.out.splitlines()) == 3
    assert re.search(r"flat signal at 0\.0 s on Cz.*gap or NaN.*is back", printed.err, re.S)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--chunk", "0"], "chunk must be above 0"),
        (["--chunk", "nan"], "chunk must be above 0"),
        (["--pause", "0"], "pause must be from"),
        (["--subject", "02"], "no subject '02', only"),
        (["--sfreq", "0.1"], "too slowly"),
    ],
)
def test_mistakes_in_streaming(brain2text, causal_run, file, options, message):
    assert message in brain2text("stream", causal_run, *file, *options, status=2).err


def test_what_cannot_be_streamed_is_refused(brain2text, run, causal_run, source, file, tmp_path):
    assert "--config causal" in brain2text("stream", run, *file, status=2).err
    with pytest.raises(InputError, match="not causal"):
        load(run).stream(SFREQ)
    assert "--sfreq" in brain2text("stream", causal_run, "-", status=2).err
    starts = np.rint((SPANS[:2, 0] - 0.4) * SFREQ).astype(int)
    np.save(file[0], [SIGNAL[:, at : at + 130] for at in starts])
    assert "holds epochs" in brain2text("stream", causal_run, *file, status=2).err
    assert len(brain2text("decode", causal_run, *file).out.splitlines()) == 2
    half = "--data.source", source, "--out", tmp_path / "half", "--data.preprocessing.causal"
    assert "go together" in brain2text("fit", *TINY, *half, status=2).err


def test_a_non_causal_run_teaches_a_causal_one_whose_llm_revises(
    brain2text, run, source, qwen, tmp_path
):
    llm = "name", qwen, "epochs", 1, "align_epochs", 1, "max_sentences", 4, "beams", 1
    options = [f"--model.llm.{a}={b}" for a, b in zip(llm[::2], llm[1::2], strict=True)]
    options += ["--model.llm.match_errors=false", "--model.search.weight=0.5"]
    options += ["--trainer.max_epochs=1", "--trainer.precision=32-true", "--json"]
    out = tmp_path / "taught"
    printed = brain2text(
        "fit", "--from", run, "--config", "causal", "--data.source", source, "--out", out, *options
    )
    assert json.loads(printed.out)["test/cer/greedy"] < 0.2  # one epoch from scratch gives 0.9
    found = load(out)(SIGNAL, SFREQ)
    assert cer(found) < 0.15
    assert all("llm" in result.alternatives for result in found)
    assert not (stream := load(out).stream(SFREQ)).waits
    assert follow(stream, [[SIGNAL]])[0] == found


def test_a_phoneme_run_streams_words(fit, recordings, tmp_path):
    (lexicon := tmp_path / "lexicon.txt").write_text(
        "\n".join(f"{word} {' '.join(f'{letter.upper()}H' for letter in word)}" for word in WORDS)
    )
    signal, events = recordings["01"]
    source = write_source(tmp_path, {"01": (signal, [e for e in events if e[3] == "sentence"])})
    options = "--config=causal", "--data.units=phonemes", "--trainer.max_epochs=14"
    decoder = load(fit(source, *options, "--data.lexicon", lexicon)[0])
    stream = decoder.stream(SFREQ)
    updates = [*map(stream.push, np.array_split(SIGNAL, 99, axis=1)), stream.finish()]
    assert (found := [s for update in updates for s in update.sentences]) == decoder(SIGNAL, SFREQ)
    assert cer(found) < 0.3
    shown = [a.partial for a, b in itertools.pairwise(updates) if b.sentences]
    assert cer(shown) < 0.2


def test_a_checkpoint_without_the_causal_settings_resumes(fit, small_source, brain2text):
    out, _ = fit(small_source)
    checkpoint = read_checkpoint(out / "last.ckpt", "brain2text")
    del checkpoint["decoder"]["encoder"]["shape"]["lookahead"]
    checkpoint["schema"]["preprocessing"].pop("causal", None)
    write_checkpoint(out / "last.ckpt", checkpoint)
    (out / "metrics.json").unlink()
    assert "Epoch 1" in brain2text("fit", "--resume", "--out", out, "--trainer.max_epochs", 2).err


def test_the_causal_demo_leaves_a_recording_to_stream(brain2text, tmp_path):
    small = "--data.simulation.n_subjects=1", "--data.simulation.n_sentences=30"
    brief = "--trainer.max_steps=1", "--model.search.weight=0.5", "--model.search.width=2"
    brain2text("demo", "--config", "causal", "--out", tmp_path / "run", *small, *brief)
    raw = mne.io.read_raw(tmp_path / "run/sample_raw.fif", verbose="error")
    tested = read_predictions(tmp_path / "run/predictions.csv")["reference"]
    assert len(raw.annotations) > 1
    assert {*raw.annotations.description} <= {f"sentence: {text}" for text in tested}
    brain2text("stream", tmp_path / "run", tmp_path / "run/sample_raw.fif")
