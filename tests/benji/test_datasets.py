"""The packaged configs, on miniatures of the data sets' layouts."""

import json

import edfio
import h5py
import numpy as np
import pytest

from tests.benji import people
from tests.benji.people import WORDS, stream
from tests.neurodata.readers.bursts import place, write_table


def words_of(*purpose, n_repeats=3):
    return stream(*purpose).permutation(WORDS[:6] * n_repeats).tolist()


def write_n400(root):
    """Pairs of sentences that share a frame, whose last words occur once."""
    names = [f"NPI_{WORDS[n - 1]}({w})" if n % 2 else f"NPC_{w}" for n, w in enumerate(WORDS[:40])]
    stimuli = [[f"{name}.wav", f"frame{n // 2}", WORDS[n]] for n, name in enumerate(names)]
    write_table(root / "N400Stimset_stimuli_parameters.tsv", "stim_file 1 2", stimuli)
    stem, labels = root / "sub-01/eeg/sub-01_task-N400Stimset", [f"A{n + 1}" for n in range(9)]
    rows = [[1.5 + n, 0, 1 + n, 0.9, name[:3], f"{name}.wav"] for n, name in enumerate(names)]
    header = "onset duration stim_onset(s) stim_dur(s) trial_type stim_file"
    write_table(stem.with_name(f"{stem.name}_events.tsv"), header, rows)
    signals = [edfio.BdfSignal(stream(n).normal(size=43 * 128), 128, label=n) for n in labels]
    edfio.Bdf(signals).write(f"{stem}_eeg.bdf")


def write_libribrain(root):
    for session in (1, 2, 11, 12):
        stem, folder = f"sub-0_ses-{session}_task-Sherlock1_run-1", root / "Sherlock1/derivatives"
        rows = [["word", word, 1 + n, n, 0.3] for n, word in enumerate(words_of(session))]
        header = "kind segment timemeg timechapter duration"
        write_table(folder / f"events/{stem}_events.tsv", header, rows)
        path = folder / f"serialised/{stem}_proc-bads+headpos+sss+notch+bp+ds_meg.h5"
        with h5py.File(place(path), "w") as file:
            file["data"] = 1e-12 * stream(session).normal(size=(2, 21 * 250))
            file.attrs.update(
                sample_frequency=250.0, channel_names="MEG0111,MEG0112", channel_types="mag,grad"
            )


def write_huth(root):
    for story in "abcd":
        with h5py.File(
            place(root / f"derivative/preprocessed_data/UTS01/{story}.hf5"), "w"
        ) as file:
            file["data"] = stream(story).normal(size=(20, 12))
        lines = [
            '"Praat chronological TextGrid text file"',
            "0 80",
            "1",
            '"IntervalTier" "word" 0 80',
        ]
        for n, word in enumerate(words_of(story)):
            lines += [f"1 {12 + n} {12.4 + n}", f'"{word.upper()}"']
        place(root / f"derivative/TextGrids/{story}.TextGrid").write_text("\n".join(lines))


def test_all_three_data_sets_train_together_each_with_its_own_split(benji, vectors, tmp_path):
    for name, write in {
        "n400": write_n400,
        "libribrain": write_libribrain,
        "huth": write_huth,
    }.items():
        write(tmp_path / name)
    data = "--config", "all", "--data.source", tmp_path, "--data.vectors", vectors
    short = (
        "--trainer.max_steps",
        2,
        "--model.generator_epochs",
        0,
        "--model.width",
        people.TINY["width"],
    )
    printed = benji("fit", *data, *short, "--out", tmp_path / "run", "--json")
    scores = json.loads(printed.out)
    assert "the recordings marked as test, 6 of 40 words, 1 of 4 runs" in printed.err
    assert (
        scores["test/top1_chance/words"] == scores["test/top1_chance/meg"] == pytest.approx(1 / 6)
    )
    for subject in ("n400/01", "libribrain/0", "huth/UTS01"):
        assert np.isfinite(scores[f"test/rank_accuracy/subject/{subject}"])
