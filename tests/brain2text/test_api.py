import json

import numpy as np

from neurolingua.brain2text import fit, load
from tests.brain2text.conftest import BRIEF, SFREQ


def test_a_stored_config_gives_the_scores_of_the_command(brain2text, small_source, tmp_path):
    printed = brain2text("fit", "--data.source", small_source, "--out", tmp_path, "--json", *BRIEF)
    assert fit(small_source, config=tmp_path / "config.yaml").metrics == json.loads(printed.out)


def test_decode_takes_many_files(brain2text, run, recordings, tmp_path):
    files = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for file, (signal, _) in zip(files, recordings.values(), strict=True):
        np.save(file, signal[:, : 8 * SFREQ])
    brain2text("decode", run, *files, "--sfreq", SFREQ, "--out", tmp_path / "texts")
    lines = [str(sentence) for sentence in load(run)(files[1], SFREQ)]
    assert (tmp_path / "texts/b.txt").read_text().splitlines() == lines
    printed = brain2text("decode", run, *files, "--sfreq", SFREQ)
    assert printed.out.endswith(f"{files[1]}\t{lines[-1]}\n")
