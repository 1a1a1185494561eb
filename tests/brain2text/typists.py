"""A tiny world of typists, in which each key lights one channel."""

import numpy as np

from tests.helpers import write_manifest

LETTERS = "abent"
WORDS = ["ant", "bat", "ten", "net", "bee", "tea", "ban", "eat", "tab", "nab"]
SFREQ = 50
CHANNELS = ["Fp1", "Cz", "MEG 0111", "Oz", "Pz", "T7"]


def sentences(n, seed=0):
    rng, found = np.random.default_rng(seed), {}
    while len(found) < n:
        found[" ".join(rng.choice(WORDS, rng.integers(3, 5)))] = None
    return list(found)


def typing(texts, seed=0, snr=4.0, shift=0):
    """Return a signal, and its events as (onset, duration, text, kind)."""
    rng, events, now = np.random.default_rng(seed), [], 0.0
    for text in texts:
        onsets = now + 2 + np.cumsum(rng.uniform(0.1, 0.14, len(text)))
        now = onsets[-1] + 0.05
        events.append((onsets[0], now - onsets[0], text, "sentence"))
        events += [(at, 0.05, key, "key") for at, key in zip(onsets, text, strict=True)]
    signal = rng.standard_normal((len(CHANNELS), round((now + 1) * SFREQ)))
    for at, _, key, kind in events:
        if kind == "key":
            row, start = ((LETTERS + " ").index(key) + shift) % len(CHANNELS), round(at * SFREQ)
            signal[row, start - 1 : start + 2] += snr
    return signal.astype(np.float32), events


def write_events(path, events):
    lines = [f"{onset:.4f}\t{length:.4f}\t{text}\t{kind}" for onset, length, text, kind in events]
    path.write_text("\n".join(["onset\tduration\ttext\tkind", *lines]) + "\n", encoding="utf-8")
    return path


def write_source(folder, recordings, **columns):
    """Write {subject: (signal, events)} with a manifest, and return its path."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "channels.txt").write_text("\n".join(CHANNELS))
    rows = [
        {
            "recording": signal,
            "subject": subject,
            "sfreq": SFREQ,
            "channels": "channels.txt",
            "events": write_events(folder / f"events{number:02}.tsv", events).name,
            **columns,
        }
        for number, (subject, (signal, events)) in enumerate(recordings.items())
    ]
    return write_manifest(folder, rows)
