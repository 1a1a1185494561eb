import numpy as np
import torch

from neurolingua.neurodata.recordings.signals import ArraySignal
from neurolingua.neurodata.recordings.storage import write_signal
from neurolingua.shine.data import batches


def test_batches_from_memory_and_from_files_are_the_same_aligned_crops(tmp_path, monkeypatch):
    examples = []
    for at, n_times in enumerate([90, 10, 200]):
        times = 1000 * at + np.arange(n_times)
        signal = write_signal(tmp_path / f"{at}.npy", ArraySignal(times + np.c_[[0, 0.25, 0.5]]))
        examples.append(batches.SpeechExample(at, "s", signal, ArraySignal(-times)))
    held = batches.RandomCrops(examples, 16, 8, seed=0)
    monkeypatch.setattr(batches, "_MAX_HELD", 0)
    signal, target = batches.RandomCrops(examples, 16, 8, seed=0)[1, 2]
    assert signal.shape == (8, 3, 16)
    assert (signal.diff() == 1).all()
    assert torch.equal(signal[:, :1], -target)

    for path in tmp_path.iterdir():
        path.unlink()
    held[1, 2][0].zero_()  # a batch is its reader's own
    assert all(map(torch.equal, held[1, 2], (signal, target)))
