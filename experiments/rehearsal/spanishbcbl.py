"""SpanishBCBL's MEG: 20 typists, 4 blocks of 64 sentences each, 20 hours of 306 channels at 1 kHz.

A smaller share has fewer blocks. Each key has a strong response, so that after a few epochs the
search meets output like a trained encoder's, and not an untrained one's.
"""

from collections.abc import Sequence
from pathlib import Path

import mne
import numpy as np
from scipy.io import savemat

from experiments.rehearsal.dataset import DataSet
from neurolingua.neurodata.recordings.signals import Floats

TYPISTS, BLOCKS, SENTENCES = 20, 4, 64
SFREQ, N_OTHERS = 1000, 15  # channels that are neither MEG nor the trigger line

_HELD = 10  # samples for which a value lasts, which makes them cheap
_WORD, _RETURN = 10, 13  # trigger codes
_RESPONSE = 0.1 * np.hanning(14)[:, None]  # beside noise from 0 to 1
_FIRST = 30  # the real typists' numbers have exceptions

_WHO = (
    "abogado alcalde alumno artista bombero camarero cantante cartero cocinero conductor director "
    "escritor estudiante granjero hermano ingeniero juez maestro marinero pastor periodista piloto "
    "pintor profesor soldado vecino"
)
_VERBS = (
    "abre arregla busca cambia compra dibuja encuentra esconde guarda lava limpia lleva mira mueve "
    "necesita olvida pierde pinta prefiere recoge rompe vende"
)
_WHAT = (
    "bicicleta bolsa botella caja cama camisa carta chaqueta cuchara escalera guitarra llave "
    "maleta manta mesa mochila moneda pantalla puerta revista silla taza toalla ventana"
)
_HOW = "amarilla antigua azul barata blanca grande larga negra nueva pesada roja sucia verde vieja"
_SLOTS = "el el un mi tu su", _WHO, _VERBS, "la la una esa esta", _WHAT, _HOW


def write(root: Path, share: float) -> float:
    """Write about ``share`` of the data set, and return its true share."""
    rng, n_blocks = np.random.default_rng(0), max(2, round(share * TYPISTS * BLOCKS))
    prompts = [" ".join(rng.choice(s.split()) for s in _SLOTS) for _ in range(2 * SENTENCES + 2)]
    names = [name.replace(" ", "") for name in mne.channels.read_layout("Vectorview-all").names]
    types = ["mag" if name[-1] == "1" else "grad" for name in names] + ["misc"] * N_OTHERS
    others = [f"MISC{n:03}" for n in range(N_OTHERS)]
    info = mne.create_info([*names, *others, "STI101"], SFREQ, [*types, "stim"])
    for channel in info["chs"][: len(names)]:
        channel["loc"][:3] = 0.1 * (place := rng.standard_normal(3)) / np.linalg.norm(place)
    patterns = rng.standard_normal((128, len(types)), np.float32)
    for at in range(n_blocks):
        typist, session, block = _FIRST + at // BLOCKS, 1 + at // 2 % 2, 1 + at % 2
        log = root / f"MEG/logs/S{typist}-session{session}_block{block}_list{block}.mat"
        sent = _write_log(log, [*prompts[-2:], *rng.permutation(prompts[at % 2 : -2 : 2])], rng)
        path = root / f"MEG/FIF/{typist}_1000/24010{session}/block{block}.fif"
        path.parent.mkdir(parents=True, exist_ok=True)
        raw = mne.io.RawArray(_record(sent, patterns, rng), info, 31_000, verbose="error")
        raw.save(path, verbose="error")
        del raw
    return n_blocks / (TYPISTS * BLOCKS)


def _write_log(
    path: Path, prompts: Sequence[str], rng: np.random.Generator
) -> list[tuple[float, int]]:
    """Write a block's log, and return the second and code of each trigger."""
    cells = {name: np.empty(len(prompts), object) for name in ("sequence", "key", "rsvp")}
    clock, sent = 5.0, []
    for trial, prompt in enumerate(prompts):
        words = [(word, clock + 2 + 0.5 * at) for at, word in enumerate(prompt.split())]
        codes = [*map(ord, prompt.upper()), _RETURN]
        times = words[-1][1] + 2 + rng.uniform(0.11, 0.25, len(codes)).cumsum()
        pressed, clock = [*zip(times, codes, strict=True)], times[-1]
        keys = [(time + 0.1 * up, 1 - up, code) for time, code in pressed for up in (0, 1)][:-1]
        sent += [*((time, _WORD) for _, time in words), *pressed]
        cells["sequence"][trial] = prompt
        cells["key"][trial] = np.array(keys, [("Time", "O"), ("Pressed", "O"), ("Keycode", "O")])
        cells["rsvp"][trial] = np.array(words, [("stim", "O"), ("t", "O")])
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"pr_trials": cells})
    return sent


def _record(
    sent: Sequence[tuple[float, int]], patterns: Floats, rng: np.random.Generator
) -> np.ndarray:
    """Return all channels, with the trigger line last."""
    n_times = round((sent[-1][0] + 5) * SFREQ / _HELD)
    coarse = rng.random((n_times, patterns.shape[1]), np.float32)
    data = np.zeros((patterns.shape[1] + 1, n_times * _HELD))
    for time, code in sent:
        coarse[round(time * SFREQ / _HELD) :][: len(_RESPONSE)] += _RESPONSE * patterns[code]
        data[-1, round(time * SFREQ) :][:5] = code
    data[:-1].reshape(-1, n_times, _HELD)[:] = 1e-12 * coarse.T[..., None]
    return data


_PREPARE, _FIT = ["--preset=brain2qwerty"], ["--trainer.max_epochs=3"]
_STAGES = {
    "neurolingua.brain2text.system:train_search": "n-grams and language model",
    "neurolingua.brain2text.data.batches:TrainingBatches.__getitem__": "cutting their batches",
}
DATA_SET = DataSet(
    "brain2text", "spanishbcbl-meg", "spanishbcbl-meg", write, _PREPARE, _FIT, _STAGES
)
