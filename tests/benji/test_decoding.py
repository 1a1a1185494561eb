import json
from dataclasses import replace

import mne
import nibabel
import numpy as np
import pandas as pd
import pytest
import torch

from neurolingua.benji import BenjiModule, load
from neurolingua.benji.data import lexicon
from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.neurodata import InputError, read_vectors
from tests.benji import people
from tests.benji.conftest import as_raw
from tests.benji.people import WORDS
from tests.helpers import room_for


@pytest.fixture(scope="module")
def decoder(run):
    return load(run)


@pytest.fixture(scope="module")
def raw():
    return as_raw(people.run("01", "new"))


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, atol=1e-4, check_exact=False)


@pytest.mark.parametrize("modality", ["eeg", "fmri"])
def test_decode_gives_what_test_scored(benji, run, source, tmp_path, modality):
    scored = pd.read_csv(run / "predictions.csv")
    scored = scored.query("subject == '01' and modality == @modality and not is_new_word")
    file, out = source.with_name(scored["recording"].iloc[0]), tmp_path / "ranked.csv"
    benji("decode", run, file, "--subject", "01", "--out", out)
    ranked = pd.read_csv(out)
    assert list(ranked)[:4] == ["trial", "rank", "word", "probability"]
    assert ranked.groupby("trial")["probability"].sum().to_numpy() == pytest.approx(1, abs=1e-5)
    best = ranked.query("rank == 1").set_index("trial").loc[scored["trial"]]
    assert best["word"].tolist() == scored["prediction"].tolist()
    np.testing.assert_allclose(best["confidence"], scored["confidence"], atol=1e-4)
    assert (best["confidence"] == best["probability"]).mean() > 0.9


def test_a_trial_decodes_alike_in_any_form_company_order_unit_and_label(decoder, raw):
    usual = decoder(raw, subject="01")
    events = np.c_[np.rint(raw.annotations.onset * 40).astype(int), np.tile([0, 1], (32, 1))]
    epochs = mne.Epochs(raw, events, None, -0.2, 0.9, None, preload=True, verbose="error")
    assert_same(decoder(epochs, subject="01"), usual)  # whose labels are all "1"
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(decoder(raw, subject="01"), usual)
    assert_same(decoder(epochs[:1], subject="01"), usual.query("trial == 0"))
    array = epochs.copy().crop(-0.1, 0.8).get_data()
    untimed = usual.assign(onset=np.nan)
    assert_same(decoder(1e6 * array, subject="01", sfreq=40), untimed)
    assert_same(decoder(array[0], subject="01", sfreq=40), untimed.query("trial == 0"))
    shuffled = raw.copy().reorder_channels(raw.ch_names[::-1])
    assert_same(
        decoder(shuffled.rename_channels({"Fp1": "FP1", "MEG 0111": "MEG0111"}), subject="01"),
        usual,
    )


def test_a_stranger_takes_the_generic_layer_and_any_word_can_be_ranked(decoder):
    words = WORDS[30:] * 6
    raw = as_raw(people.run("stranger", 0, words))
    ranked = decoder(raw, WORDS[30:], average=True)
    assert ranked["rank"][ranked["word"] == np.array(words)[ranked["trial"]]].mean() < 6


def test_word_lists_abstention_and_all_words(benji, run, raw, tmp_path):
    raw.save(file := tmp_path / "new_raw.fif", verbose="error")
    (words := tmp_path / "words.txt").write_bytes(
        b"\xef\xbb\xbfbat\r\n\r\nBEN \r\nbat\r\nqqq\r\nrax\r\n"
    )
    command = "decode", run, file, "--subject", "01", "--out", tmp_path / "r.csv", "--overwrite"
    printed = benji(*command, "--words", words, "--json", "--min-confidence", 0.9)
    ranked = pd.read_csv(tmp_path / "r.csv")
    assert {*ranked["word"]} == {"bat", "ben", "rax"}
    assert "'qqq'" in printed.err
    assert "doubtful" in printed.err
    assert 0 < json.loads(printed.out)["n_abstained"] == ranked["abstained"].sum() / 3 < 32
    benji(*command, "--words", words, "--min-confidence", 0.9, "--abstain")
    assert_same(
        pd.read_csv(tmp_path / "r.csv"), ranked[~ranked["abstained"]].reset_index(drop=True)
    )
    benji(*command, "--all-words")
    assert {*pd.read_csv(tmp_path / "r.csv")["word"]} == {*WORDS}


def test_words_may_be_a_file_and_events_a_table_of_onsets(decoder, raw, tmp_path):
    (words := tmp_path / "words.txt").write_text("bat\nben\n")
    usual, onsets = decoder(raw, ["bat", "ben"]), pd.DataFrame({"onset": raw.annotations.onset})
    assert_same(decoder(raw.get_data(), str(words), events=onsets, sfreq=40), usual)
    for wrong, message in (
        ({"words": "bat"}, "bat does not exist"),
        ({"events": onsets.add_prefix("word_")}, "needs a column 'onset'"),
        ({"events": onsets, "average": True}, "events have none"),
    ):
        with pytest.raises(InputError, match=message):
            decoder(raw, **wrong)


def test_events_without_an_onset_are_counted_and_none_are_refused(decoder, raw, tmp_path, caplog):
    header, rows = "\ufeffonset,duration,text\n", "nan,0,a\nn/a,0,b\n,0,c\n1,0,null\n"
    (events := tmp_path / "events.csv").write_text(header + rows, "utf-8")
    assert_same(decoder(raw, events=events), decoder(raw).query("trial == 0").assign(trial=3))
    assert "dropped 3 of 4 rows" in caplog.text
    events.write_text(header, "utf-8")
    with pytest.raises(InputError, match=r"events\.csv has a header but no rows"):
        decoder(raw, events=events)


def test_a_file_in_a_bids_root_is_read_as_training_reads_it(decoder, source, tmp_path):
    (folder := tmp_path / "sub-01/func").mkdir(parents=True)
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "task-a_bold.json").write_text('{"RepetitionTime": 2}')
    volumes, events = people.scan("01", 0)
    image = nibabel.Nifti1Image(volumes, np.diag([3.0, 3, 3, 1]))  # whose header has no TR
    nibabel.save(image, scan := folder / "sub-01_task-a_bold.nii")
    words = events[["onset", "duration"]].assign(trial_type="word/" + events["text"])
    cues = words.assign(onset=words["onset"] + 3, trial_type="fixation")
    pd.concat([cues, words]).to_csv(folder / "sub-01_task-a_events.tsv", sep="\t", index=False)
    usual = decoder(source.with_name("p0r0_bold.nii"), subject="01")
    assert_same(decoder(scan, subject="01"), usual)


def test_too_many_rows_or_words_are_refused_before_any_sample_is_read(
    decoder, tmp_path, monkeypatch
):
    monkeypatch.setattr("neurolingua.benji.decoding.decoder.MAX_ROWS", 5)
    with pytest.raises(InputError, match="3 trials with 2 words each"):
        decoder(np.full((3, 6, 36), np.nan), ["bat", "ben"], sfreq=40)
    (words := tmp_path / "words.txt").write_text("bat\n" * (1 + lexicon.MAX_LISTED_WORDS))
    with pytest.raises(InputError, match="over 500,000 lines"):
        decoder(np.full((3, 6, 36), np.nan), words, sfreq=40)


@pytest.mark.parametrize(
    ("verb", "what", "name", "limit"),
    [
        ("decode", "p0r0_bold.nii --all-words", "ranked.csv", 20_000),
        ("generate", "bat", "bat-ave.fif", 1000),
        ("generate", "bat", "bat.nii", 500),
    ],
)
def test_a_full_disk_leaves_the_earlier_output(
    benji, run, source, tmp_path, monkeypatch, verb, what, name, limit
):
    monkeypatch.chdir(source.parent)
    (out := tmp_path / name).write_text("earlier")
    with room_for(limit):
        printed = benji(
            verb, run, *what.split(), "--subject=01", "--out", out, "--overwrite", status=2
        )
    assert "File too large" in printed.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_generate_writes_files_that_the_fields_tools_read(benji, run, tmp_path):
    for word in ("bat", "rax"):
        for name in (f"{word}-ave.fif", f"{word}.nii.gz"):
            benji("generate", run, word, "--subject", "01", "--out", tmp_path / name)
    bat, rax = (
        mne.read_evokeds(tmp_path / f"{w}-ave.fif", 0, verbose="error") for w in ("bat", "rax")
    )
    assert (bat.ch_names, bat.comment, bat.tmin) == (people.CHANNELS, "bat", pytest.approx(-0.1))
    difference = np.abs(bat.data - rax.data).max(axis=0)
    assert 1e-7 < difference.max() < 1e-5  # volts, as the recordings were
    assert bat.times[difference.argmax()] == pytest.approx(0.4, abs=0.08)

    bat, rax = (nibabel.load(tmp_path / f"{word}.nii.gz") for word in ("bat", "rax"))
    assert bat.header.get_zooms() == (3, 3, 3)
    truth = np.subtract(*people.voxels("01", ["bat", "rax"], gain=1e6))
    assert np.corrcoef((bat.get_fdata() - rax.get_fdata()).ravel(), truth)[0, 1] > 0.6


def test_eeg_and_meg_share_one_evoked_file(benji, vectors, tmp_path):
    meg = people.runs("a", channels=[*"uvwxy"], modality="meg", channel_types=("mag",) * 5)
    data = people.set_up(people.runs("a") + [replace(r, name=f"m{r.name}") for r in meg], vectors)
    module = BenjiModule(**people.TINY)
    module.model = people.Fitted(data).model
    module.adopt(module.model.network)
    torch.save(module.export(), model := tmp_path / "model.ckpt")
    benji("generate", model, "bat", "--subject", "a", "--out", tmp_path / "bat-ave.fif")
    evoked = mne.read_evokeds(tmp_path / "bat-ave.fif", 0, verbose="error")
    assert evoked.get_channel_types() == ["eeg"] * 6 + ["mag"] * 5


def test_voxels_without_a_grid_generate_a_table_that_decodes(vectors, tmp_path):
    decoder = people.Fitted(people.set_up([people.table(tmp_path, "a")], vectors)).decoder
    decoder.generate("Bat", "a").to_csv(tmp_path / "bat.csv", index=False)
    assert decoder(tmp_path / "bat.csv", subject="a")["word"][0] == "bat"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("decode p0r0_bold.nii --out r.csv", "Give --subject"),
        ("decode p0r0_bold.nii --subject 7 --out r.csv", "fit --from"),
        ("decode p0r0_raw.fif --subject 1 --out r.csv", "no subject '1', only '01', '<b>"),
        ("decode p0r0_raw.fif --device gpu --out r.csv", "device 'gpu' cannot be used"),
        ("generate bat --subject 1 --out q-ave.fif", "no subject '1', only '01'"),
        ("generate bat --device cuda:99 --out q-ave.fif", "device 'cuda:99' cannot be used"),
        ("decode p0r0_raw.fif --out r.txt", "must end in .csv"),
        ("decode p0r0_raw.fif --out manifest.csv", "exists"),
        ("decode p0r0_raw.fif --words manifest.csv --out r.csv", "needs two words"),
        ("decode p0r0_raw.fif --top 0 --out r.csv", "top must be"),
        ("decode p0r0_bold.nii --tr 0 --out r.csv", "--tr, is in seconds"),
        ("decode p0r0_raw.fif --modality meg --out r.csv", "modality must be one of eeg, fmri"),
        ("generate qqq --subject 01 --out q.nii", "no vector for 'qqq'"),
        ("generate bat --subject 7 --out q.nii", "subject '7'"),
        ("generate bat --out q.nii", "Give --subject"),
        ("generate bat --subject 01 --out q.png", "must end in -ave.fif"),
        ("generate bat --subject 01 --out q.csv", ".nii.gz for fmri"),
    ],
)
def test_a_mistake_takes_two_lines(benji, run, source, monkeypatch, arguments, message):
    monkeypatch.chdir(source.parent)
    verb, *rest = arguments.split()
    printed = benji(verb, run, *rest, status=2)
    assert message in printed.err
    assert len(printed.err.splitlines()) <= 2


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        (np.ones((6, 400)), "no word onsets"),
        (np.ones((3, 5, 36)), "has 5 channels"),
        (np.ones((3, 6, 20)), "last 0.5 s"),
        (np.zeros((3, 6, 36)), "flat"),
        (np.full((3, 6, 36), np.nan), "NaN"),
    ],
)
def test_an_array_that_cannot_be_decoded_says_why(decoder, signal, message):
    with pytest.raises(InputError, match=message):
        decoder(signal, sfreq=40)


def test_of_many_vectors_a_checkpoint_keeps_those_in_use_and_knows_the_rest(
    vectors, tmp_path, monkeypatch
):
    whole = Lexicon(read_vectors(vectors))
    assert whole.excerpt(["bat"]) is whole
    monkeypatch.setattr(lexicon, "MAX_STORED_WORDS", 10)
    excerpt = whole.excerpt(["rax", "bat"])
    assert excerpt.vectors.words == ("bat", "rax")
    assert excerpt.covering([], vectors).spell("Ben") == "ben"
    other = people.write_vectors(tmp_path / "v.txt", people.VECTORS | {"ben": np.ones(6)})
    for kept in (excerpt, whole):
        with pytest.raises(InputError, match="other vectors"):
            kept.covering([], other)


def test_a_text_encoder_gives_any_word_a_vector(tmp_path):
    transformers = pytest.importorskip("transformers")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "dog", "cat", "##s"]
    tokens += ["the", "word", "this", "is", "about"]
    transformers.BertTokenizer({t: n for n, t in enumerate(tokens)}).save_pretrained(tmp_path)
    config = transformers.BertConfig(
        vocab_size=13,
        hidden_size=4,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=4,
    )
    (bert := transformers.BertModel(config).eval()).save_pretrained(tmp_path)
    encoded = lexicon.open_lexicon([tmp_path], ["Dog", "dogs", "qqq"]).covering(["cats!"], None)
    assert encoded.vectors.words == ("dog", "dogs", "cats")
    texts = [2, 5, 3], [2, 8, 9, 5, 3], [2, 10, 11, 12, 5, 3]
    expected = sum(bert(torch.tensor([t])).last_hidden_state[0, -2].detach() for t in texts) / 3
    np.testing.assert_allclose(encoded.vectors.lookup(["dog"])[0], expected, atol=1e-5)
    with pytest.raises(InputError, match="cannot be loaded"):
        Lexicon.open(tmp_path / "missing")


def test_bare_epochs_of_another_length_must_say_when_they_start(decoder):
    recording = people.run("01", "new")
    signal, sfreq = recording.signal.read(), recording.sfreq
    words = recording.events.query("1 < onset < @recording.duration - 1.5")
    starts = np.rint((words["onset"] - 0.5) * sfreq).astype(int)
    epochs = np.stack([signal[:, start : start + round(1.5 * sfreq)] for start in starts])
    with pytest.raises(InputError, match="--tmin"):
        decoder(epochs, subject="01", sfreq=sfreq)
    with pytest.raises(InputError, match="tmin is in seconds"):
        decoder(epochs, subject="01", sfreq=sfreq, tmin=-500)
    ranked = decoder(epochs, words["text"].unique().tolist(), "01", sfreq=sfreq, tmin=-0.5, top=1)
    assert np.mean(ranked["word"].to_numpy() == words["text"].to_numpy()) > 0.4
