"""Simulated listening: tone bursts in a sound, and a bump in the signal after each."""

import numpy as np

from neurolingua.neurodata.sources import survey

LATENCY = 0.125  # s


def bumps(times, duration, rate, width=0.02):
    clock = np.arange(round(duration * rate)) / rate
    values = np.zeros(len(clock), np.float32)
    for time in times:
        near = slice(*np.searchsorted(clock, [time - 8 * width, time + 8 * width]))
        values[near] += np.exp(-0.5 * ((clock[near] - time) / width) ** 2)
    return values


def tones(times, duration, rate):
    levels = bumps(times, duration, rate)
    return (0.5 * levels * np.sin(2 * np.pi * 2000 * np.arange(len(levels)) / rate)).astype("f4")


def responses(heard, duration, rate, n_chans, row):
    """A signal whose channel ``row`` responds to what was heard at those times."""
    signal = np.zeros((n_chans, round(duration * rate)), np.float32)
    signal[row] = bumps(np.add(heard, LATENCY), duration, rate)
    return signal


def assert_peaks(values, times, sfreq):
    """The largest value within 0.4 s of each time is at the sample nearest to it."""
    expected, reach = np.rint(np.multiply(times, sfreq)).astype(int), round(0.4 * sfreq)
    peaks = [at - reach + values[at - reach : at + reach].argmax() for at in expected]
    assert peaks == expected.tolist(), f"peaks at {peaks}, not {expected}"


def assert_aligned(recording, channel, times):
    assert_peaks(recording.stimulus.read()[0], times, recording.sfreq)
    response = recording.signal.read()[recording.channels.index(channel)]
    assert_peaks(response, np.add(times, LATENCY), recording.sfreq)


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_table(path, header, rows, encoding="utf-8"):
    lines = [header.split(), *rows]
    place(path).write_text("".join("\t".join(map(str, line)) + "\n" for line in lines), encoding)


def dangle(path):
    """Leave what git-annex leaves of a file that was not fetched."""
    place(path).unlink(missing_ok=True)
    path.symlink_to("../.git/annex/objects/absent")


def found(root, reader):
    """Return the listings by name, and the reason for each name that is skipped."""
    listings, skipped = survey(root, reader)
    return {item.name: item for item in listings}, {item.name: item.reason for item in skipped}
