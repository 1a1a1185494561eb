"""Simulated EEG or MEG of people who listen to stories.

Both auditory cortices follow the envelope and Mel bands, with peaks near 50, 100 and 180 ms. With
switches, ``story01.wav`` and ``story01_ignored.wav`` follow the roles, ``story01_A.wav`` and
``story01_B.wav`` follow the talkers, and ``switch`` events replace the words.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurolingua.neurodata.audio import is_audio, read_audio
from neurolingua.neurodata.errors import InputError, reading
from neurolingua.neurodata.recordings.signals import Doubles, Floats
from neurolingua.neurodata.simulators.settings import Event, Sensors, check_settings, seeded_rng

if TYPE_CHECKING:
    from neurolingua.neurodata.simulators.dataset import BidsRoot

_RUN = 300.0  # s of stories, unless one alone is longer
_GAP = 2.0, 4.0  # s before, between and after them
_ADAPTATION = 0.3  # s
_AUDITORY_CORTEX = (-1.0, 0.0, 0.15), (1.0, 0.0, 0.15)
_LATENCIES = 0.05, 0.1, 0.18  # s; of the P1, N1 and P2 waves
_WIDTHS = 0.012, 0.02, 0.035  # s
_HEIGHTS = 0.5, -1.0, 0.8
_IGNORED = 1 / 3  # of the response to a talker who is attended
_INDUCED_BAND = 13.0, 30.0  # Hz


@dataclass(frozen=True)
class _Story:
    """A story's ``events`` (the sound, then its words) and its ``(11, n_times)`` features."""

    events: list[Event]
    features: Floats


@dataclass(frozen=True)
class Listening:
    """Simulated people who all hear the same stories, each in another order.

    Attributes
    ----------
    n_subjects : int
        Number of listeners.
    n_stories : int
        Number of generated stories.
    duration : float
        Length of each generated story, in seconds.
    audio : str or None
        A folder whose sound files, at any depth, are played instead of generated stories.
    sensors : {"eeg", "meg", "grad"}
        An EEG cap, the 306 Neuromag sensors, or their 204 gradiometers.
    montage : str
        The EEG cap, as one of MNE's montages.
    sfreq : float
        Samples per second.
    snr : float
        Signal power over noise power; at 0 there is nothing to decode.
    seed : int
        The same seed gives the same data.
    competitor_level : float or None
        Adds a second talker to each story, who is this many dB louder than the attended one.
        The response to a talker who is ignored is a third as large.
    n_switches : int
        How often, in each story, attention moves to the other talker.
    induced : float
        The share, from 0 to 1, of each source's power that no linear filter can decode: a rhythm
        of 13 to 30 Hz with a random phase, whose amplitude follows the sound.

    Examples
    --------
    >>> Listening(n_subjects=1, n_stories=1, duration=2).write("listening")
    """

    n_subjects: int = 4
    n_stories: int = 6
    duration: float = 30.0
    audio: str | None = None
    sensors: Sensors = "eeg"
    montage: str = "biosemi32"
    sfreq: float = 128.0
    snr: float = 0.005
    seed: int = 0
    competitor_level: float | None = None
    n_switches: int = 0
    induced: float = 0.0

    def __post_init__(self) -> None:
        check_settings(self, n_stories=(1, 1000), duration=(2, 3600), n_switches=(0, 1000))
        check_settings(self, induced=(0, 1))
        if self.competitor_level is not None:
            check_settings(self, competitor_level=(-40, 40))
        elif self.n_switches:
            raise InputError("n_switches needs two talkers. Give a competitor_level, such as 0.")

    def write(self, root: str | Path) -> None:
        """Create the folder ``root`` as a BIDS root, with the stories in ``stimuli``."""
        from neurolingua.neurodata.simulators.dataset import new_dataset
        from neurolingua.neurodata.simulators.head import Dipoles, Head, check_length

        if self.audio is None:  # before the stories, which take long
            check_length(self.sensors, self.montage, self.sfreq, self.duration)
        with new_dataset(root, "listening", self) as dataset:
            stories = list(self._write_stories(dataset))
            levels = np.mean([story.features.mean(axis=1) for story in stories], axis=0)
            # Each feature has a source in each hemisphere.
            centres = np.repeat(_AUDITORY_CORTEX, len(levels), axis=0)
            sources = Dipoles.around(centres, 0.15, seeded_rng(self.seed, "sources"))
            for subject in range(self.n_subjects):
                rng = seeded_rng(self.seed, "subject", subject)
                head = Head(self.sensors, self.montage, self.sfreq, sources, rng)
                kernels = self._kernels(len(levels), rng)
                order = [stories[index] for index in rng.permutation(len(stories))]
                for run, heard in enumerate(_into_runs(order)):
                    features, events = self._play(heard, rng)
                    activity = self._respond(features / np.c_[levels.clip(1e-12)], kernels, rng)
                    dataset.add_raw(subject, run, head.record(activity, self.snr, rng), events)

    def _write_stories(self, dataset: "BidsRoot") -> Iterator[_Story]:
        for name, audio, rate, words in self._sounds():
            audio, seconds = audio / max(1, np.abs(audio).max()), len(audio) / rate
            events = [
                Event(0.0, seconds, "n/a", "sound", name),
                *(Event(*w, "word") for w in words),
            ]
            if self.competitor_level is None:
                yield _Story(events, self._write_sound(dataset.stimulus(name), audio, rate))
                continue
            rng, path = seeded_rng(self.seed, "competitor", name), dataset.stimulus(name)
            talkers = _with_second_talker(audio, rate, self.competitor_level, rng)
            places = np.arange(1, self.n_switches + 1) + rng.uniform(-0.25, 0.25, self.n_switches)
            if len(switches := places * seconds / (self.n_switches + 1)):
                for letter, talker in zip("AB", talkers, strict=True):
                    self._write_sound(path.with_stem(f"{path.stem}_{letter}"), talker, rate)
                is_turned = switches.searchsorted(np.arange(len(audio)) / rate) % 2
                talkers = np.where(is_turned, talkers[::-1], talkers)
                events[1:] = [Event(time, 0.0, "n/a", "switch") for time in switches]
            other = path.with_stem(f"{path.stem}_ignored")
            events.append(Event(0.0, seconds, "n/a", "competitor", other.name))
            features = self._write_sound(path, talkers[0], rate)
            yield _Story(events, features + _IGNORED * self._write_sound(other, talkers[1], rate))

    def _write_sound(self, path: Path, audio: Floats, rate: int) -> Floats:
        """Write a WAV file, and return the features to which the brain responds."""
        import soundfile

        from neurolingua.neurodata.speech import speech_features

        wav = io.BytesIO()  # libsndfile would not say that the disk is full
        soundfile.write(wav, audio, rate, "PCM_16", format="WAV")
        path.write_bytes(wav.getbuffer())
        features = speech_features(audio, rate, self.sfreq).clip(0)
        features[1:] **= 0.3  # from power to loudness, which the envelope is already
        return features

    def _sounds(self) -> Iterator[tuple[str, Floats, int, list[tuple[float, float, str]]]]:
        """Yield each story's file name, audio, rate and words."""
        from neurolingua.neurodata.simulators.voice import RATE, tell_story

        if self.audio is None:
            for index in range(self.n_stories):
                audio, words = tell_story(self.duration, seeded_rng(self.seed, "story", index))
                yield f"story{index + 1:02d}.wav", audio, RATE, words
            return
        with reading(folder := Path(self.audio).expanduser(), "a folder of sound files"):
            paths = sorted(path for path in folder.rglob("[!.]*") if is_audio(path))
        if not paths:
            raise InputError(f"{folder} holds no sound files, such as WAV or FLAC. Check the path.")
        for number, path in enumerate(paths, 1):
            audio, rate = read_audio(path)
            yield f"{number:02d}_{path.stem}.wav", audio, round(rate), []

    def _play(
        self, stories: Sequence[_Story], rng: np.random.Generator
    ) -> tuple[Floats, list[Event]]:
        """Return a run's features and events, with silence around each story."""
        gaps = np.rint(rng.uniform(*_GAP, len(stories) + 1) * self.sfreq).astype(int)
        lengths = [story.features.shape[1] for story in stories]
        starts = np.cumsum(gaps + np.array([0, *lengths]))
        features, events = np.zeros((len(stories[0].features), starts[-1]), np.float32), []
        for story, start, length in zip(stories, starts, lengths, strict=False):
            features[:, start : start + length] = story.features
            events += [e._replace(onset=e.onset + start / self.sfreq) for e in story.events]
        return features, events

    def _kernels(self, n_features: int, rng: np.random.Generator) -> np.ndarray:
        """Return a subject's response to an impulse in each feature, in each hemisphere."""
        from neurolingua.neurodata.simulators.head import waves

        shapes = waves(self.sfreq, np.multiply(_LATENCIES, rng.uniform(0.9, 1.1)), _WIDTHS, 0.4)
        heights = np.multiply(_HEIGHTS, rng.lognormal(0, 0.2, (2, n_features, len(_HEIGHTS))))
        heights[:, 0] *= 3  # the envelope weighs about as much as the ten bands together
        return heights @ shapes

    def _respond(self, features: Floats, kernels: np.ndarray, rng: np.random.Generator) -> Doubles:
        """Return the sources' activity, given features whose mean during a story is 1."""
        from scipy.signal import butter, lfilter, oaconvolve, sosfilt

        decay = np.exp(-1 / (_ADAPTATION * self.sfreq))
        adapted = features / (1 + lfilter([1 - decay], [1, -decay], features))
        n_times = features.shape[1]
        activity: Doubles = oaconvolve(adapted[None], kernels, axes=-1)[..., :n_times]
        if self.induced:
            band = np.minimum(_INDUCED_BAND, 0.45 * self.sfreq)
            sections = butter(2, band, "bandpass", fs=self.sfreq, output="sos")
            rhythms = sosfilt(sections, rng.normal(size=(2, 1, n_times)))  # one per hemisphere
            induced = rhythms * oaconvolve(adapted[None], abs(kernels), axes=-1)[..., :n_times]
            induced *= (activity.std(-1) / induced.std(-1).clip(1e-12))[..., None]
            activity = (1 - self.induced) ** 0.5 * activity + self.induced**0.5 * induced
        return activity.reshape(-1, n_times)


def _with_second_talker(audio: Floats, rate: int, level: float, rng: np.random.Generator) -> Floats:
    """Return ``(2, n_samples)``: the audio, and a generated story that is ``level`` dB louder."""
    from scipy.signal import resample_poly  # slow to import

    from neurolingua.neurodata.simulators.voice import RATE, tell_story

    other = resample_poly(tell_story(max(2, len(audio) / rate), rng)[0], rate, RATE)
    other = np.resize(other, len(audio))
    both = np.stack([audio, other * 10 ** (level / 20) * audio.std() / (other.std() or 1)])
    return (both / max(1, np.abs(both).max())).astype(np.float32)


def _into_runs(stories: Sequence[_Story]) -> list[list[_Story]]:
    """Divide stories into runs."""
    runs: list[list[_Story]] = []
    for story in stories:
        if not runs or sum(s.events[0].duration + _GAP[0] for s in (*runs[-1], story)) > _RUN:
            runs.append([])
        runs[-1].append(story)
    return runs
