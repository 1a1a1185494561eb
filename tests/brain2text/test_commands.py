import json
import re
import shutil

import mne
import numpy as np
import pytest
import torch
from lightning import Trainer
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text import (
    Alphabet,
    Architecture,
    Brain2TextDataModule,
    Brain2TextModule,
    NGram,
    Search,
    load,
)
from neurolingua.brain2text.decoding.arpa import read_arpa, write_arpa
from neurolingua.brain2text.decoding.loading import load_ngram
from neurolingua.brain2text.evaluation.predictions import read_predictions
from neurolingua.brain2text.system import Brain2TextSystem
from neurolingua.common.cli.options import parse
from neurolingua.common.storage.checkpoints import read_checkpoint
from neurolingua.neurodata.preprocessing import Preprocessing
from tests.brain2text.conftest import BRIEF, SUBJECTS, TEXTS
from tests.brain2text.typists import (
    CHANNELS,
    LETTERS,
    SFREQ,
    sentences,
    typing,
    write_events,
    write_source,
)
from tests.helpers import ROOT, run_process

NEW = [text for text in sentences(70) if text not in TEXTS]
CONFIGS = sorted(ROOT.glob("packages/brain2text/src/neurolingua/brain2text/configs/*.yaml"))


def scores_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_fit_reads_new_sentences_and_reports_them(run):
    scores, table = scores_of(run), read_predictions(run / "predictions.csv")
    assert scores["test/cer"] < 0.1 < 0.5 < scores["test/cer_null"]
    assert scores["test/cer"] <= scores["test/cer/greedy"] < scores["test/cer_ridge"] < 0.6
    assert scores["test/cer_p"] < 0.01
    assert scores["test/coverage"] >= 0.9
    assert {*table["subject"]} == {*SUBJECTS}
    assert {"reference", "prediction", "greedy", "ngram", "confidence", "abstained"} <= {*table}
    assert "\n'=<script>," in (run / "predictions.csv").read_text()
    page = (run / "report.html").read_text()
    assert "Error against coverage" in page
    assert "convolutions of width 16 and a 1-layer Conformer of width 32" in page
    assert "5-gram of characters and a trigram of words" in page
    assert "The pretrained language model" not in page
    assert "<script>" not in page


def test_test_repeats_the_scores_and_never_sees_the_references(
    brain2text, run, recordings, tmp_path
):
    assert json.loads(brain2text("test", run, "--json").out) == pytest.approx(scores_of(run))
    signal, events = typing(NEW, seed=5)
    spoken = [event for event in events if event[3] == "sentence"]
    mislabelled = [
        (*event[:2], text, "sentence") for event, text in zip(spoken, NEW[::-1], strict=True)
    ]
    source = write_source(tmp_path, {"01": (signal, mislabelled)})
    scores = json.loads(brain2text("test", run, "--data.source", source, "--json").out)
    texts = [
        r.text for r in load(run)(signal, SFREQ, subject="01", segments=[e[:2] for e in spoken])
    ]
    assert scores["test/cer"] == pytest.approx(np.mean(list(map(cer, texts, NEW[::-1]))))
    assert scores["test/cer"] > 0.4


def cer(text, reference):
    return Levenshtein.distance(text, reference) / len(reference)


def test_decoding_segments_gives_what_test_gave(brain2text, run, source):
    files = source.parent / "recording00.npy", "--segments", source.parent / "events00.tsv"
    printed = brain2text("decode", run, *files, "--sfreq", SFREQ, "--subject", "01", "--json")
    decoded = dict(zip(TEXTS, json.loads(printed.out), strict=True))
    for row in read_predictions(run / "predictions.csv").query("subject == '01'").itertuples():
        assert decoded[row.reference]["text"] == row.prediction
        assert decoded[row.reference]["confidence"] == pytest.approx(row.confidence, abs=1e-3)


def test_segments_count_from_the_first_stored_sample_however_their_table_is_saved(
    run, tmp_path, caplog
):
    signal, events = typing(NEW[:2], seed=6)
    spans = [event[:2] for event in events if event[3] == "sentence"]
    rows = [f"{onset};{duration};".replace(".", ",") for onset, duration in spans]
    lines = "Onset;Duration;trial_type", "n/a;1;", *rows, "0;1;BAD_blink"
    (table := tmp_path / "segments.csv").write_text("\r\n".join(lines), "utf-8-sig")
    info, decoder = mne.create_info(CHANNELS, SFREQ, "eeg"), load(run)
    found = decoder(mne.io.RawArray(signal, info, 500, verbose="error"), segments=table)
    assert found == decoder(signal, SFREQ, segments=spans)
    assert cer(str(found), "\n".join(NEW[:2])) < 0.2
    assert "dropped 1 rows" in caplog.text


def test_a_whole_file_is_cut_at_its_pauses_whatever_its_unit_and_channel_order(
    brain2text, run, tmp_path
):
    signal, _ = typing(NEW[:4], seed=6)
    info = mne.create_info([name.upper().replace(" ", "") for name in CHANNELS[::-1]], SFREQ, "eeg")
    mne.io.RawArray(signal[::-1] * 1e-13, info, verbose="error").save(
        tmp_path / "new_raw.fif", verbose="error"
    )
    lines = brain2text("decode", run, tmp_path / "new_raw.fif").out.splitlines()
    assert lines == str(load(run)(signal, SFREQ)).splitlines()
    assert len(lines) == 4
    assert np.mean(list(map(cer, lines, NEW))) < 0.2


def test_semer_is_scored_on_request(brain2text, run, bert):
    model = "--data.semantic_model", bert
    scores = json.loads(brain2text("test", run, *model, "--json").out)
    assert 0 <= scores["test/semer"] <= scores["test/semer/greedy"] < 0.5
    assert "test/semer" not in scores_of(run)


def test_noise_is_marked_and_withheld(brain2text, run, tmp_path):
    noise = np.random.default_rng(1).standard_normal((40, len(CHANNELS), 2 * SFREQ))
    assert np.mean([result.abstained for result in load(run)(noise, SFREQ, subject="01")]) >= 0.95
    np.save(path := tmp_path / "noise.npy", noise[0])
    assert "doubtful" in brain2text("decode", run, path, "--sfreq", SFREQ).err
    assert brain2text("decode", run, path, "--sfreq", SFREQ, "--abstain").out == "\n"


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("onset,duration\n1,2", ["--subject", "02"], "no subject '02', only '01'"),
        ("onset,duration\n9000,2000", [], "Give seconds"),
        ("onset,duration\n1,", [], "line 2: a segment needs a duration"),
        ("onset,duration\n", [], "segments.csv has a header but no rows"),
        ("onset,duration\n1,121", [], "up to 120 s"),
        ("start,end\n1,2", [], "no column 'onset'"),
    ],
)
def test_mistakes_in_decoding(brain2text, run, source, tmp_path, table, options, message):
    (path := tmp_path / "segments.csv").write_text(table)
    arguments = run, source.parent / "recording00.npy", "--sfreq", SFREQ, "--segments", path
    assert message in brain2text("decode", *arguments, *options, status=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data.lm_text", "absent.txt"], "does not exist"),
        (["--data.split", "span"], "span"),
        (["--data.alphabet", "aA"], "each once"),
        (["--model.llm.rank", "0"], "rank must be at least 1"),
        (["--model.llm.name", "/absent"], "cannot be loaded"),
    ],
)
def test_mistakes_in_fitting(brain2text, small_source, tmp_path, options, message):
    arguments = "--data.source", small_source, "--out", tmp_path / "run", *BRIEF, *options
    assert message in brain2text("fit", *arguments, status=2).err
    assert not (tmp_path / "run" / "last.ckpt").exists()


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_packaged_configs_build(config):
    module, _ = parse(Brain2TextSystem(), "fit", ["--out=x", f"--config={config.stem}"]).build(None)
    assert bool(module.llm.name) == (config.stem in ("llm", "paper", "end-to-end"))


def test_changing_the_test_sentences_changes_nothing_that_is_learned(fit, small_source, tmp_path):
    first, _ = fit(small_source)
    held_out = read_predictions(first / "predictions.csv")
    changed = shutil.copytree(small_source.parent, tmp_path / "changed")
    for row in held_out.itertuples():
        signal = np.load(changed / row.recording)
        signal[:, round(row.onset * SFREQ) : round((row.onset + 1) * SFREQ)] *= 30
        np.save(changed / row.recording, signal)
    second, _ = fit(changed / "manifest.csv", name="second")
    a, b = (read_checkpoint(run, "brain2text") for run in (first, second))
    torch.testing.assert_close(a["state_dict"], b["state_dict"], atol=0, rtol=0)
    torch.testing.assert_close(a["writer"].pop("ngram"), b["writer"].pop("ngram"))
    torch.testing.assert_close(
        *(c["writer"]["lexicon"].pop("ngram") for c in (a, b)), rtol=0, atol=0
    )
    assert a["writer"] == b["writer"]
    assert not {*held_out["reference"]} & {*a["sentences"]}


def test_noise_in_gives_chance_out(fit, tmp_path):
    recordings = {"01": typing(TEXTS, snr=0)}
    _, scores = fit(write_source(tmp_path / "noise", recordings), "--trainer.max_epochs", "3")
    assert scores["test/cer_p"] > 0.05
    assert scores["test/coverage"] <= 0.1


def test_sentences_without_times_train_and_impossible_ones_are_reported(brain2text, tmp_path):
    signal, events = typing(TEXTS[:20])
    rows = [
        (at, length, text * (1 + 9 * (n < 3)), kind)
        for n, (at, length, text, kind) in enumerate(e for e in events if e[3] == "sentence")
    ]
    arguments = "--data.source", write_source(tmp_path, {"01": (signal, rows)}), *BRIEF
    assert (
        "more characters than frames"
        in brain2text("fit", *arguments, "--out", tmp_path / "run").err
    )
    printed = brain2text(
        "fit", *arguments, "--out", tmp_path / "v1", "--model.encoder.kind", "synchronous", status=2
    )
    assert "needs key events" in printed.err


def test_the_synchronous_model_reads_keys_at_their_times(brain2text, fit, source, tmp_path):
    out, scores = fit(source, "--model.encoder.kind", "synchronous", "--trainer.max_epochs", "4")
    assert scores["test/cer"] < 0.5 * scores["test/cer_null"]
    signal, events = typing(NEW[:2])
    events.append((events[1][0] + 0.02, 0, "Shift", "key"))
    np.save(tmp_path / "new.npy", signal)
    command = "decode", out, tmp_path / "new.npy", "--sfreq", SFREQ
    lines = brain2text(*command, "--segments", write_events(tmp_path / "keys.tsv", events)).out
    assert cer(lines, "\n".join(NEW[:2])) < 0.4
    assert len(lines.splitlines()[0]) <= len(NEW[0])
    assert "synchronous model needs" in brain2text(*command, status=2).err


def test_fine_tuning_adds_a_subject_and_keeps_the_test_sentences_unseen(brain2text, run, tmp_path):
    source, out = write_source(tmp_path, {"03": typing(TEXTS, seed=7, shift=1)}), tmp_path / "tuned"
    before = json.loads(brain2text("test", run, "--data.source", source, "--json").out)
    command = "fit", "--from", run, "--data.source", source, "--trainer.max_epochs", "6"
    after = json.loads(
        brain2text(
            *command, "--out", out, "--model.freeze_context", "--model.lr=0.15", "--json"
        ).out
    )
    assert after["test/cer"] < 0.2 < before["test/cer"]
    old, new = load(run), load(out)
    assert new.input_spec.subjects == (*old.input_spec.subjects, "03")
    torch.testing.assert_close(new.network.context.state_dict(), old.network.context.state_dict())
    signal = typing(NEW[:2])[0]
    for subject in ("01", None):
        assert new(signal, SFREQ, subject=subject) == old(signal, SFREQ, subject=subject)
    mixed = write_source(tmp_path / "mixed", {"01": typing(NEW), "new": typing(NEW, seed=5)})
    tested = [brain2text("test", r, "--data.source", mixed, "--json").out for r in (run, out)]
    assert json.loads(tested[0])["test/cer"] == json.loads(tested[1])["test/cer"]
    leaky = brain2text(*command, "--out", tmp_path / "x", "--data.test_fraction", "0.5", status=2)
    assert "in earlier training and" in leaky.err


def test_a_vocabulary_from_fine_tuning_holds_for_everyone(brain2text, run, tmp_path):
    source, out = write_source(tmp_path, {"03": typing(TEXTS, seed=7)}), tmp_path / "closed"
    (words := tmp_path / "words.txt").write_text("ant bee tab")
    options = "--data.source", source, "--data.vocabulary", words, "--trainer.max_epochs", "1"
    fitted = brain2text("fit", "--from", run, "--out", out, "--json", *options)
    assert "The vocabulary lacks these test words" in fitted.err
    for subject in ("01", "03", None):
        written = str(load(out)(typing(NEW[:2])[0], SFREQ, subject=subject)).split()
        assert set() < {*written} <= {"ant", "bee", "tab"}
    words.unlink()
    tested = brain2text("test", out, "--json")
    assert json.loads(tested.out) == pytest.approx(json.loads(fitted.out))


def test_fine_tuning_only_the_new_layer_leaves_the_others_as_they_were(brain2text, run, tmp_path):
    source = write_source(tmp_path, {"03": typing(TEXTS, seed=7, shift=1)})
    options = (
        "--trainer.max_epochs=2",
        "--trainer.check_val_every_n_epoch=5",
        "--model.shared_rate=0",
    )
    brain2text("fit", "--from", run, "--data.source", source, "--out", tmp_path / "run", *options)
    old, new = (load(folder).network.state_dict() for folder in (run, tmp_path / "run"))
    assert not torch.allclose(new["sensors.own_weight"][2], old["sensors.own_weight"].mean(0))
    kept = {name: tensor[:2] if ".own_" in name else tensor for name, tensor in new.items()}
    torch.testing.assert_close(kept, old)
    assert (tmp_path / "run" / "history.csv").read_text().splitlines()[1].startswith("1,")


def test_sentences_that_the_ngram_has_read_are_not_tested(brain2text, fit, small_source, tmp_path):
    (text := tmp_path / "book.txt").write_text("\n".join(TEXTS[:20] + NEW[:7]))
    out, _ = fit(small_source, "--data.lm_text", text)
    other = write_source(tmp_path / "other", {"01": typing(NEW)})
    assert "7 of 10 test sentences" in brain2text("test", out, "--data.source", other).err
    assert "lm_text" not in brain2text("test", out).err


def test_an_exported_ngram_reads_back(brain2text, run, tmp_path):
    brain2text("export-arpa", run, "--out", path := tmp_path / "model.arpa")
    expected = load_ngram(run).score(NEW)
    np.testing.assert_allclose(read_arpa(path, Alphabet(LETTERS)).score(NEW), expected, atol=1e-3)
    assert "exists" in brain2text("export-arpa", run, "--out", path, status=2).err


def llm_options(qwen, **settings):
    settings = {"name": qwen, "rank": 2, "beams": 2, "epochs": 1, "align_epochs": 1} | settings
    return [f"--model.llm.{key}={value}" for key, value in settings.items()]


def test_an_llm_learns_to_read_a_frozen_encoder_and_can_move(
    brain2text, run, source, qwen, tmp_path
):
    base = shutil.copytree(qwen, tmp_path / "base")
    options = llm_options(base, rank=16, epochs=6, lr=0.02, max_sentences=48, text_sentences=32)
    (text := tmp_path / "text.txt").write_text("\n".join(NEW[1:]))
    options += "--data.lm_text", text
    command = "fit", "--from", run, "--data.source", source, "--trainer.max_epochs", "0"
    scores = json.loads(
        brain2text(*command, *options, "--out", out := tmp_path / "llm", "--json").out
    )
    assert scores["test/cer/greedy"] == scores_of(run)["test/cer/greedy"]
    assert scores["test/cer"] <= min(scores["test/cer/llm"], scores["test/cer/greedy"])
    assert scores["test/wer/llm"] < 1  # from random weights, it has learned the words
    assert (out / "model.ckpt").stat().st_size < 400_000
    assert {path.name for path in out.glob("stages/*")} == {"text", "alignment", "adapter"}

    moved = shutil.move(base, tmp_path / "moved")
    np.save(tmp_path / "new.npy", typing(NEW[:1])[0][:, 80:])
    decode = "decode", out, tmp_path / "new.npy", "--sfreq", SFREQ
    assert "cannot be loaded" in brain2text(*decode, status=2).err
    assert cer(brain2text(*decode, "--llm", moved).out.strip(), NEW[0]) < 0.3


def test_every_stage_trains_on_two_processes_and_resumes(brain2text, small_source, qwen, tmp_path):
    staged = llm_options(qwen, align_from=1, read_from=2, adapters="soup", batch_size=4)
    options = *BRIEF, *staged, "--trainer.max_epochs", "3", "--model.encoder.virtual_channels", "4"
    command = "fit", "--data.source", small_source, "--out", (out := tmp_path / "run"), "--json"
    scores = json.loads(run_process("brain2text", *command, *options, "--trainer.devices", "2"))
    assert {path.name for path in out.glob("stages/*")} == {"alignment", "adapter-0", "adapter-1"}
    saved = read_checkpoint(out, "brain2text")["reader"]
    assert saved["settings"]["rank"] == 4
    assert all(tensor.any() for tensor in saved["adapter"].values())
    assert json.loads(brain2text("test", out, "--json").out) == pytest.approx(scores, abs=1e-3)

    (out / "metrics.json").unlink()
    resumed = brain2text(*command, "--resume", "--trainer.devices", "1")
    assert not re.search("^Epoch", resumed.err, re.MULTILINE)
    torch.testing.assert_close(
        read_checkpoint(out, "brain2text")["reader"]["adapter"], saved["adapter"]
    )


def test_a_plain_trainer(small_source, tmp_path):
    data = Brain2TextDataModule(
        small_source, alphabet=LETTERS, preprocessing=Preprocessing(sfreq=SFREQ)
    )
    write_arpa(NGram.train(NEW, data.alphabet), arpa := tmp_path / "model.arpa")
    module = Brain2TextModule(
        Architecture(conv_width=8, width=8, n_layers=1),
        search=Search(arpa=arpa, weight=0.5, language_model=None),
    )
    trainer = Trainer(
        max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    trainer.fit(module, data)
    assert trainer.test(module, data, verbose=False)[0].keys() == {
        "test/greedy_cer",
        "test/greedy_wer",
    }
    signal = typing(NEW[:1])[0][:, 80:]
    expected = module.tune(data)(signal, SFREQ)
    trainer.save_checkpoint(tmp_path / "plain.ckpt")
    assert load(tmp_path / "plain.ckpt")(signal, SFREQ) == expected
