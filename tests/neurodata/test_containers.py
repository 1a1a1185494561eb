"""Arrays inside .mat, .h5 and .npz files, text tables of signals, and CND folders."""

import io
import pickle
import tracemalloc
from contextlib import suppress

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

from neurolingua.neurodata import InputError, find_recordings, load_recordings, open_recording
from neurolingua.neurodata.formats.features import read_features
from tests.helpers import write_manifest

RNG = np.random.default_rng(0)
EEG = RNG.standard_normal((2, 1280, 3)).round(3)  # trials, times, channels
ENVELOPES = RNG.random((2, 1280, 1)).round(3)
NAMES = ("Fz", "Cz", "Pz")


def cells(*rows):
    array = np.empty((len(rows), len(rows[0])), object)
    for row, column in np.ndindex(array.shape):
        array[row, column] = rows[row][column]
    return array


def structs(**fields):
    return np.array([[*zip(*fields.values(), strict=True)]], [(name, object) for name in fields])


def save_v73(path, variables):
    """Write what MATLAB's `save -v7.3` does: reversed axes, and references for cells."""

    def refer(values):
        references = np.empty(values.shape, h5py.ref_dtype)
        for index in np.ndindex(values.shape):
            references[index] = write(store, str(len(store)), values[index]).ref
        return references.T

    def write(group, name, value):
        if isinstance(value, dict) or np.asarray(value).dtype.names:
            node, kind = group.create_group(name), "struct"
            for field in value if isinstance(value, dict) else value.dtype.names:
                if isinstance(value, dict):
                    write(node, field, value[field])
                else:
                    node[field] = refer(value[field])
        else:
            if isinstance(value, str):
                data, kind = np.array([[*map(ord, value)]], "u2").T, "char"
            elif np.asarray(value).dtype == object:
                data, kind = refer(value), "cell"
            else:
                data, kind = np.atleast_2d(value).T, "double"
            node = group.create_dataset(name, data=data)
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        store = file.create_group("#refs#")
        for name, value in variables.items():
            write(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_h5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def same(signal, expected):
    np.testing.assert_array_equal(signal.read(), expected.T.astype("f4"))
    np.testing.assert_array_equal(signal.read(5, 9), expected.T[:, 5:9].astype("f4"))


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_fields_and_cells_of_matlab_files(tmp_path, save):
    save(tmp_path / "a.mat", {"s": {"eeg": cells(EEG), "fs": 128.0}, "flat": EEG[0].T})
    save(tmp_path / "b.mat", {"env": cells(2 * ENVELOPES, ENVELOPES), "one": cells(ENVELOPES[:1])})
    rows = [
        {"recording": "a.mat#s/eeg/1", "subject": "1", "stimulus": "b.mat#env/1/0"},
        {"recording": "a.mat#flat", "subject": "1", "stimulus": "b.mat#one/0", "sfreq": 64},
    ]
    first, second = load_recordings(write_manifest(tmp_path, rows))
    assert (first.sfreq, second.sfreq) == (128, 64)
    assert first.origin != second.origin
    for recording, eeg in (first, EEG[1]), (second, EEG[0]):
        same(recording.signal, eeg)
        same(recording.stimulus, ENVELOPES[0])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.mat", savemat),
        ("a.mat", save_v73),
        ("a.h5", save_h5),
        ("a.npz", lambda p, a: np.savez(p, **a)),
    ],
)
def test_a_plain_file_opens_or_lists_its_arrays(tmp_path, name, save):
    save(path := tmp_path / name, {"eeg": EEG[0], "fs": 100})
    save(tmp_path / f"env_{name}", {"envelope": ENVELOPES[0]})
    recording = open_recording(path, stimulus=tmp_path / f"env_{name}")
    assert recording.sfreq == 100
    same(pickle.loads(pickle.dumps(recording.signal)), EEG[0])
    same(recording.stimulus, ENVELOPES[0])
    save(path, {"eeg": EEG[1], "mastoids": EEG[0, :, :2]})
    same(open_recording(f"{path}#eeg", 64).signal, EEG[1])
    with pytest.raises(InputError, match=r"several.*#eeg.*eeg \(1280, 3\), mastoids \(1280, 2\)"):
        open_recording(path, 64)
    with pytest.raises(InputError, match=r"no array 'EEG'.*eeg \(1280, 3\)"):
        open_recording(f"{path}#EEG", 64)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        open_recording(f"{path}#eeg", 64)


def test_an_archive_is_dtu_only_if_it_looks_it_and_is_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return pytest.fail, ("unpickled",)

    np.savez(tmp_path / "a.npz", eeg=np.ones((1280, 64)), about=np.array([Trap()]))
    with pytest.raises(InputError, match="sampling rate"):
        open_recording(tmp_path / "a.npz")


def test_a_hash_in_a_files_own_name_is_part_of_it(tmp_path):
    np.save(tmp_path / "run#1.npy", EEG[0].T)
    same(open_recording(tmp_path / "run#1.npy", 64).signal, EEG[0])


def test_hdf5_is_read_a_piece_at_a_time(tmp_path):
    with h5py.File(tmp_path / "long.h5", "w") as file:
        file.create_dataset("run/eeg", (10**8, 64), "f4", chunks=(1000, 64)).attrs["sfreq"] = 500
    open_recording(tmp_path / "long.h5")  # imports
    tracemalloc.start()
    recording = open_recording(tmp_path / "long.h5#run/eeg")
    assert (recording.signal.read(10**7, 10**7 + 9).shape, recording.sfreq) == ((64, 9), 500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize(
    ("shape", "options", "n_chans"),
    [
        ((2000, 64), {}, 64),
        ((640, 3), {}, 3),
        ((200, 1), {}, 1),
        ((306, 20), {}, 306),
        ((1024, 200), {}, 1024),
        ((40, 3), {"channels": NAMES}, 3),
        ((320, 64), {"stimulus": np.arange(320)}, 64),
        ((64, 640), {"stimulus": np.arange(64), "stimulus_sfreq": 64}, 64),
        ((5000, 300), {"tr": 2}, 5000),
        ((300, 5000), {"tr": 2, "events": {"onset": [590], "duration": 1, "word": "a"}}, 5000),
        ((300, 6), {"tr": 2, "events": {"onset": [590], "duration": 1, "word": "a"}}, 6),
        ((300, 400), {"tr": 2, "events": {"onset": [590], "duration": 1, "word": "a"}}, 300),
    ],
)
def test_time_is_the_only_plausible_axis_or_else_the_last(tmp_path, shape, options, n_chans):
    np.save(tmp_path / "a.npy", array := RNG.integers(100, size=shape, dtype="i1"))
    for source in array, tmp_path / "a.npy":
        signal = open_recording(source, 64, **options).signal
        same(signal, (array.T if shape[0] == n_chans else array)[: signal.n_times])


def test_a_waveform_is_not_taken_for_features(tmp_path):
    savemat(tmp_path / "story.mat", {"y": RNG.standard_normal(80_000), "Fs": 8000})
    with pytest.raises(InputError, match="waveform"):
        open_recording(EEG[0], 128, stimulus=tmp_path / "story.mat")


def savetxt(values, **options):
    np.savetxt(text := io.StringIO(), values, **options)
    return text.getvalue()


TABLE = pd.DataFrame(EEG[0], columns=NAMES)
PLAIN = TABLE.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (PLAIN, NAMES),
        ("\ufeff" + PLAIN.replace("\n", "\r\n"), NAMES),
        ("Subject 1, run 2\n\n" + PLAIN + ",,\n\n", NAMES),
        (PLAIN.replace(",", ", "), NAMES),
        (PLAIN.replace("\n", ",\n"), NAMES),
        (PLAIN.replace("\n", "\nuV,uV,uV\n", 1), NAMES),
        (PLAIN.replace("Fz,Cz,Pz", "1,2,3"), None),
        ("Subject one,,\n,,\n" + PLAIN, NAMES),
        ("Subject one,,\n" + PLAIN.partition("\n")[2], None),
        (TABLE.to_csv(), NAMES),
        (TABLE.assign(time="2024-01-01 12:00:00").to_csv(index=False), NAMES),
        (TABLE.assign(a="x", b="y", c="z").to_csv(index=False), NAMES),
        (TABLE.to_csv(sep=" ", index_label=False), NAMES),
        (TABLE.to_csv(sep=";", decimal=",", index=False), NAMES),
        (TABLE.to_csv(sep="\t", decimal=",", index=False, quoting=1), NAMES),
        (TABLE.assign(t=np.arange(1280) / 64, note="x", trial=1, ECG=EEG[1, :, 0]).to_csv(), NAMES),
        (savetxt(EEG[0], header="Fz Cz Pz"), NAMES),
        (savetxt(EEG[0], fmt="%16.7e"), None),
        (savetxt(EEG[0].T, delimiter=","), None),
        (savetxt(np.c_[np.arange(1280) / 64, EEG[0]], fmt="%.3f", delimiter="\t"), None),
        (pd.DataFrame(EEG[0]).to_csv(), None),
        (pd.DataFrame(EEG[0]).to_csv(index=False), None),
    ],
    ids=lambda value: "" if value is None else repr(value[:12]),
)
def test_a_table_of_times_by_channels_however_it_was_saved(tmp_path, text, names):
    (tmp_path / "eeg.csv").write_bytes(text.encode())
    recording = open_recording(tmp_path / "eeg.csv", 64)
    same(recording.signal, EEG[0])
    assert recording.channels == names


@pytest.mark.parametrize("title", ["sep=,\n", "Session\n\n"])
def test_a_title_does_not_name_a_lone_column(tmp_path, title):
    (tmp_path / "a.csv").write_text(title + TABLE["Fz"].to_csv(index=False))
    assert open_recording(tmp_path / "a.csv", 64).channels == ("Fz",)


def test_signals_and_features_in_workbooks(tmp_path):
    with pd.ExcelWriter(tmp_path / "eeg.xlsx") as book:
        pd.Series(["Read me"]).to_excel(book, sheet_name="Notes")
        TABLE[:64].to_excel(book)
    pitch = pd.DataFrame({"pitch": [np.nan, 0.5, np.nan, *ENVELOPES[0].ravel()[3:64]]})
    pitch.to_excel(tmp_path / "pitch.xlsx", index=False)
    recording = open_recording(tmp_path / "eeg.xlsx", 64)
    same(recording.signal, EEG[0, :64])
    features, _ = read_features(tmp_path / "pitch.xlsx", 64)
    assert (recording.channels, features.names) == (NAMES, ("pitch",))
    assert features.read()[0] == pytest.approx(pitch["pitch"].to_numpy(), nan_ok=True)


def test_dataframes_and_text_features(tmp_path):
    (tmp_path / "envelope.txt").write_text(savetxt(ENVELOPES[0]), "utf-16")
    recording = open_recording(TABLE.assign(time=0), 64, stimulus=tmp_path / "envelope.txt")
    same(recording.signal, EEG[0])
    same(recording.stimulus, ENVELOPES[0])
    assert (recording.channels, recording.dropped_channels) == (NAMES, ("time",))
    voxels = open_recording(pd.DataFrame({"word": ["null", "cat"], "v0": [1, 2], "v1": [3, 4]}))
    assert voxels.events["text"].tolist() == ["null", "cat"]
    assert voxels.signal.read().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,5\n0,25\n", "decimal comma"),
        ("a,b\nc,d\n", "neither a column 'word' nor rows of numbers"),
        ("Fz,Cz\n1,2\n,\n3,4\n", r"NaN .* at 1.00 s"),
        ("Fz,Cz\n1,2\n3,4\n5,oops\n", "'oops' in column 2 of sample 3"),
        ('Fz\n""\n1.5\n2.5\n', r"NaN .* at 0.00 s"),
        ("Fz\n~3\n1.5\n2.5\n", "'~3' in column 1 of sample 1"),
        pytest.param(f"Fz\n{'9' * 400}\n1\n", "cannot be read", id="vast"),
        ("Fz,Cz\n1,2,3,4\n5,6,7,8\n", "2 names for 4 columns"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, message):
    (tmp_path / "eeg.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recordings(
            write_manifest(tmp_path, [{"recording": "eeg.csv", "subject": 1, "sfreq": 1}])
        )


def write_cnd(folder, save, subject="1", n_trials=2, struct="eeg", own="", **changes):
    chanlocs = structs(labels=NAMES, X=(60.0, 0.0, -60.0), Y=(0.0, 85.0, 0.0), Z=(60.0, 0.0, 60.0))
    external = cells([{"data": cells(EEG[:n_trials, :, :2]), "description": "Mastoids"}])
    neural = {"fs": 128, "data": cells(EEG[:n_trials]), "chanlocs": chanlocs, "extChan": external}
    stim = {
        "fs": 128,
        "names": cells(["Word onsets", "Speech Envelope"]),
        "data": cells(ENVELOPES[:n_trials].round(), ENVELOPES[:n_trials]),
        "condIdxs": np.array([2, 1])[:n_trials],
        "condNames": cells(["quiet", "noise"]),
    }
    save(folder / f"dataSub{subject}.mat", {struct: neural})
    save(folder / f"dataStim{own}.mat", {"stim": stim | changes})


@pytest.mark.parametrize("save", [savemat, save_v73])
def test_a_cnd_folder(tmp_path, save):
    write_cnd(tmp_path, save, "10")
    write_cnd(tmp_path, save, "2", n_trials=1, struct="neural", own="2")
    trials = load_recordings(tmp_path)
    assert [(t.subject, t.condition) for t in trials] == [
        ("2", "noise"),
        ("10", "noise"),
        ("10", "quiet"),
    ]
    for trial, index in zip(trials, (0, 0, 1), strict=True):
        same(trial.signal, EEG[index])
        same(trial.stimulus, np.c_[ENVELOPES[index], ENVELOPES[index].round()])
        assert trial.feature_names == ("envelope", "Word onsets")
        assert (trial.channels, trial.dropped_channels) == (NAMES, ("extChan 1",))
        assert np.sign(trial.positions).tolist() == [[0, 1, 1], [-1, 0, 0], [0, -1, 1]]


def test_cnd_features_may_be_slower_and_longer_but_trials_must_pair(tmp_path):
    wave = np.sin(np.arange(1000) / 10)[:, None]
    write_cnd(tmp_path, savemat, fs=64, names=cells(["speech"]), data=cells([wave, wave]))
    stimulus = find_recordings(tmp_path)[1].read().stimulus.read()[0]
    np.testing.assert_allclose(stimulus[100:-100], np.sin(np.arange(100, 1180) / 20), atol=0.01)
    write_cnd(tmp_path, savemat, names=cells(["speech"]), data=cells([wave] * 3))
    with pytest.raises(InputError, match=r"dataSub1\.mat has 2 trials.*dataStim\.mat has 3"):
        load_recordings(tmp_path)


def test_the_real_cocktail_party_files(real_data):
    folder = real_data / "cocktail"
    stimulus = f"{folder}/F_env.mat#stim1/3"
    trial = open_recording(f"{folder}/1_4.mat#eeg", 128, montage="biosemi128", stimulus=stimulus)
    same(trial.signal, loadmat(folder / "1_4.mat")["eeg"])
    same(trial.stimulus, loadmat(folder / "F_env.mat")["stim1"].flat[3])


def test_the_real_alice_files(real_data, tmp_path):
    table = real_data / "alice/s18-timecourses.txt"
    grid = real_data / "formats/textgrid/DownTheRabbitHoleFinal_exp120_pad_1.TextGrid"
    row = {"recording": table, "subject": "18", "tr": 2, "onset": -20, "events": grid}
    run = find_recordings(write_manifest(tmp_path, [row]))[0].read()
    same(run.signal, np.loadtxt(table))
    assert (run.modality, run.duration, run.events["text"][0]) == ("fmri", 724, "Alice")
    assert run.events["onset"][0] == pytest.approx(0.058916, abs=1e-6)
    assert "sp" not in {*run.events["text"]}


@given(
    field=st.sampled_from(["fs", "names", "data", "condIdxs", "condNames"]),
    value=st.sampled_from(["abc", "", -1, np.nan, 1e300, np.ones((3, 3)), cells([1.0, "a"]), {}]),
)
def test_cnd_with_a_field_of_another_type_is_read_or_refused(tmp_path, field, value):
    write_cnd(tmp_path, savemat, **{field: value})
    with suppress(InputError):
        same(load_recordings(tmp_path)[-1].signal, EEG[1])


@pytest.mark.parametrize("first", ["n/a,1", "NA,NA", "#DIV/0!,1", "about 3,1", "NA", "#VALUE!"])
def test_a_first_sample_with_a_gap_or_a_fault_is_not_taken_for_a_title(tmp_path, first):
    width = 1 + first.count(",")
    rows = [",".join(map(str, row[:width])) for row in [NAMES, *EEG[0, 1:40]]]
    (path := tmp_path / "a.csv").write_text("\n".join([rows[0], first, *rows[1:]]))
    if first.startswith(("#", "about")):
        with pytest.raises(InputError, match="in column 1 of sample 1"):
            open_recording(path, 64)
    else:
        assert open_recording(path, 64).signal.read()[0, 1:] == pytest.approx(EEG[0, 1:40, 0])
