"""Reading sound files as one channel.

Channels hold different sounds if they correlate by less than 0.9 in size at every delay up to 1 ms.
M4A and AAC must be converted first. Truncated files are refused, but a truncated NIST SPHERE file,
or MP3 without a stated length, cannot be told from a shorter sound.
"""

import gzip
import io
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from neurolingua.neurodata.errors import InputError, name_some, reading
from neurolingua.neurodata.io.files import describe_file

if TYPE_CHECKING:
    import soundfile

logger = logging.getLogger(__name__)

AudioChannel = Literal["left", "right", "mix"]

MAX_SAMPLES = 2**31  # over all channels: six hours of stereo at 48 kHz
_ARCHIVES = (".npz", ".npz.gz")
_SUFFIXES = (
    *(".wav", ".wave", ".w64", ".rf64", ".flac", ".mp3", ".ogg", ".oga", ".opus"),
    *(".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph", ".nist", *_ARCHIVES),
)
# libsndfile opens a file that was cut short as a shorter sound, and says so only in its log.
_SHORTFALL = re.compile(r"(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)")
_OGG_SHORTFALL = "Last page lacks an end-of-stream bit"
_MP3_TAG_BYTES = 4096  # allowed after the last frame
_UNKNOWN_SIZES = range(0x7F000000, 2**32)  # what programs that write to a pipe declare
_SILENT = 0.01  # of the highest peak in any channel
_MIN_CORRELATION = 0.9  # of channels that hold one sound
_MAX_DELAY = 0.001  # s between such channels; sound crosses a head in less


def is_audio(path: Path) -> bool:
    """Tell whether ``path`` is named like a file that `read_audio` reads."""
    return path.name.lower().endswith(_SUFFIXES)


def holds_audio(path: Path) -> bool:
    """Tell audio from features, which may also be in an ``.npz``."""
    if path.suffix.lower() != ".npz":
        return is_audio(path)
    with reading(path, "a NumPy archive"), np.load(path, allow_pickle=False) as arrays:
        return "audio" in arrays


def read_audio(path: str | Path, channel: str | None = None) -> tuple[NDArray[np.float32], float]:
    """Read a sound file, or an ``.npz`` or ``.npz.gz`` with the arrays ``audio`` and ``fs``.

    Channels that hold different sounds are refused, unless ``channel`` is ``"left"``,
    ``"right"`` or ``"mix"``.

    Returns
    -------
    audio : ndarray, (n_samples,)
        That channel or the mean of all, with full scale at 1. A channel in opposite phase to
        the loudest is inverted first, with a warning.
    rate : float
        Samples per second.
    """
    if (path := Path(path)).name.lower().endswith(_ARCHIVES):
        samples, rate = _read_archive(path)
    else:
        samples, rate = _read_sound(path)
    if not np.isfinite([samples.min(), samples.max()]).all():
        seconds = np.isfinite(samples).all(axis=1).argmin() / rate
        raise InputError(f"{path} has NaN or infinite samples at {seconds:.2f} s. Export it again.")
    if channel in ("left", "right"):
        return np.ascontiguousarray(samples[:, :2][:, 0 if channel == "left" else -1]), rate
    if channel is None and _channels_differ(samples, rate):
        raise InputError(
            f"{path} has different sounds in its channels, such as two talkers or sync pulses. "
            "Give audio_channel as left, right or mix, or save it as mono."
        )
    return _mix(samples, path), rate


def audio_duration(path: str | Path) -> float:
    """Return a sound's length in seconds, from the header where the format has one."""
    if (path := Path(path)).name.lower().endswith(_ARCHIVES):
        return _archive_duration(path, *describe_file(path))
    with _open(path) as (file, _):
        return float(file.frames / file.samplerate)


@lru_cache(2**12)  # an archive must be unpacked whole, and many recordings name it
def _archive_duration(path: Path, *_version: object) -> float:
    samples, rate = _read_archive(path)
    return len(samples) / rate


@contextmanager
def _open(path: Path) -> Iterator[tuple["soundfile.SoundFile", BinaryIO]]:
    import soundfile

    with reading(path, "audio"), path.open("rb") as stream:
        try:
            with soundfile.SoundFile(stream) as file:
                if _is_truncated(file.extra_info):
                    raise InputError(f"{path} is truncated. Fetch or export it again.")
                _check_size(path, file.frames * file.channels)
                yield file, stream
        except soundfile.LibsndfileError as error:
            raise ValueError(f"{error.error_string} Fetch it again, or make it a WAV.") from error


def _is_truncated(log: str) -> bool:
    sizes = [(int(declared), int(found)) for declared, found in _SHORTFALL.findall(log)]
    return _OGG_SHORTFALL in log or any(
        found < declared and declared not in _UNKNOWN_SIZES for declared, found in sizes
    )


def _read_sound(path: Path) -> tuple[NDArray[np.float32], float]:
    """Return the samples, ``(n_samples, n_channels)``, and the rate."""
    with _open(path) as (file, stream):
        samples = file.read(dtype="float32", always_2d=True)
        # If an MP3 states no length, libsndfile guesses one and stops there, right or wrong.
        is_unread = file.format == "MP3" and path.stat().st_size - stream.tell() > _MP3_TAG_BYTES
        if is_unread or len(samples) < 0.99 * file.frames:
            raise InputError(
                f"{path} is truncated, or does not state its true length. "
                "Fetch it again, or make it a WAV."
            )
        return samples, float(file.samplerate)


def _read_archive(path: Path) -> tuple[NDArray[np.float32], float]:
    """Return the samples, ``(n_samples, n_channels)``, and the rate."""
    with reading(path, "a NumPy archive of audio"), path.open("rb") as file:
        # A zip is read from its end, and every step back in a gzip stream starts it again.
        is_gzipped = path.suffix.lower() == ".gz"
        source = io.BytesIO(gzip.decompress(file.read())) if is_gzipped else file
        with np.lib.npyio.NpzFile(source, allow_pickle=False) as arrays:
            if not {"audio", "fs"} <= set(arrays):
                found = name_some(list(arrays)) or "none"
                raise InputError(f"{path} needs the arrays 'audio' and 'fs'; found {found}.")
            audio, rate = arrays["audio"], float(arrays["fs"].item())
    if audio.dtype.kind not in "if" or audio.ndim not in (1, 2):
        raise InputError(
            f"{path} holds audio of type {audio.dtype} and shape {audio.shape}. "
            "Save floats or signed integers of shape (samples,) or (samples, channels)."
        )
    if not 0 < rate < math.inf:
        raise InputError(f"{path} has fs = {rate:g}. Save the sampling rate in Hz.")
    _check_size(path, audio.size)
    samples = np.atleast_2d(audio).astype(np.float32, copy=False)
    if audio.dtype.kind == "i":
        samples /= -np.iinfo(audio.dtype).min
    return (samples.T if samples.shape[0] < samples.shape[1] else samples), rate


def _check_size(path: Path, n_samples: int) -> None:
    if n_samples == 0:
        raise InputError(f"{path} holds no sound. Fetch or export it again.")
    if n_samples > MAX_SAMPLES:
        raise InputError(f"{path} has more than {MAX_SAMPLES:,} samples. Cut it into parts.")


def _channels_differ(samples: NDArray[np.float32], rate: float) -> bool:
    """Tell whether the channels that are not silent differ in more than gain and delay."""
    peaks = np.array([np.ptp(channel) for channel in samples.T])
    heard = [samples[:, at] for at in np.flatnonzero(peaks > _SILENT * peaks.max())]
    reach, step = round(_MAX_DELAY * rate), 1 + len(samples) // 2**18

    def match(first: NDArray[np.float32], second: NDArray[np.float32], lag: int) -> bool:
        overlap = slice(0, len(first) - abs(lag), step)
        covariance = np.cov(first[max(lag, 0) :][overlap], second[max(-lag, 0) :][overlap])
        return bool(covariance[0, 1] ** 2 > _MIN_CORRELATION**2 * covariance.diagonal().prod())

    lags = sorted(range(-reach, reach + 1), key=abs)
    return not all(any(match(heard[0], other, lag) for lag in lags) for other in heard[1:])


def _mix(samples: NDArray[np.float32], path: Path) -> NDArray[np.float32]:
    """Average the columns of ``samples``, without letting one cancel another."""
    n_samples, n_channels = samples.shape
    if n_channels == 1:
        return samples[:, 0]
    covariance = np.cov(samples[:: 1 + n_samples // 2**20].T, bias=True)
    power = covariance.diagonal()
    loudest = power.argmax()
    is_inverted = covariance[loudest] < -0.5 * np.sqrt(power * power[loudest])
    if is_inverted.any():
        logger.warning("%s: channels in opposite phase were inverted before mixing.", path)
    return samples @ (np.where(is_inverted, -1, 1) / n_channels).astype(np.float32)
