"""What a trained model expects of its input."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.preprocessing import Preprocessing, emg
from neurolingua.neurodata.recordings.channels import (
    choose_channels,
    match_channels,
    with_auxiliary,
)
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.recordings.storage import write_signal

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputSpec:
    """The preprocessing, channels and subjects that a model was trained with.

    Attributes
    ----------
    preprocessing : Preprocessing
    n_chans : int
    channels : tuple of str or None
        The channels' names, in the model's order, if they had any.
    subjects : tuple of str
        The subjects in training.
    simulated : bool
        Whether the training data was simulated.
    """

    preprocessing: Preprocessing
    n_chans: int
    channels: tuple[str, ...] | None
    subjects: tuple[str, ...] = ()
    simulated: bool = False

    def arrange(self, recording: Recording) -> Recording:
        """Return ``recording`` with the model's channels, in the model's order."""
        return match_channels(recording, self.channels, self.n_chans)

    @property
    def sensors(self) -> tuple[tuple[str, ...] | None, int]:
        """The names and the number of the channels that preprocessing starts from."""
        if self.preprocessing.emg_features and self.channels:
            names = emg.electrodes(self.channels)
            return names, len(names)
        return self.channels, self.n_chans

    def choose(self, recording: Recording) -> Recording:
        """Keep the channels that training chose; unnamed ones get the model's names."""
        if recording.channels is None:
            names, n_chans = self.sensors
            recording = replace(match_channels(recording, names, n_chans), channels=names)
        choice = self.preprocessing.channels
        recording = with_auxiliary(recording, self.sensors[0] or ())  # if the model knows any
        if choice and recording.channel_types is not None:  # else names will choose just as well
            recording = choose_channels(recording, choice)
        return self.preprocessing.with_reference(recording)

    def prepare(self, recording: Recording) -> Recording:
        """Preprocess a new recording as in training, but for scaling, and arrange it."""
        settings = replace(self.preprocessing, channels=None)
        return self.arrange(settings.prepare_signal(self.choose(recording)))

    @contextmanager
    def opened(self, recording: Recording) -> Iterator[Recording]:
        """`prepare` a recording, warn of its gaps, and keep its signal in a scratch file.

        Scaling and decoding each read the signal, which is thus filtered only once.
        """
        recording = self.prepare(recording)
        _warn_of_gaps(recording)
        if recording.signal.n_times == 1:  # a .npy file's lone column would read as a row
            yield recording
            return
        with TemporaryDirectory() as folder:
            signal = write_signal(Path(folder, "signal.npy"), recording.signal)
            yield replace(recording, signal=signal)

    def check_same_input(self, other: "InputSpec") -> None:
        """Refuse data that was prepared or ordered otherwise than the model's."""
        if is_same_preprocessing(self.preprocessing, other.preprocessing):
            other = replace(other, preprocessing=self.preprocessing)
        for name in ("preprocessing", "n_chans", "channels"):
            if getattr(self, name) != getattr(other, name):
                raise InputError(
                    f"The data differs from the model's in its {name}. To apply a model to other "
                    "data, use the test command or load(), which adapt the data to it."
                )

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, for a checkpoint."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "InputSpec":
        """Undo `to_dict`."""
        return replace(cls(**values), preprocessing=Preprocessing(**values["preprocessing"]))


def is_same_preprocessing(model: Preprocessing, data: Preprocessing) -> bool:
    """Compare settings. Steps that only remove artefacts may differ, with a warning."""
    for name in "clean", "project", "confounds":
        if getattr(model, name) != getattr(data, name):
            logger.warning(
                "Only one of the model and the data has preprocessing.%s. Match them.", name
            )
    return model == replace(
        data, clean=model.clean, project=model.project, confounds=model.confounds
    )


def _warn_of_gaps(recording: Recording) -> None:
    for sentence in recording.cleaning:
        logger.info("%s: %s", recording.name, sentence)
    notes = list(recording.notes)
    if bad := [name for name in recording.bad_channels if name in (recording.channels or ())]:
        notes.append(f"These channels are marked bad, and read as zeros: {name_some(bad)}.")
    if spans := [
        f"{start:.4g} to {stop:.4g} s" for start, stop in recording.bad_spans if start < stop
    ]:
        notes.append(f"The output means nothing where it is marked bad: {name_some(spans)}.")
    for note in notes:
        logger.warning("%s: %s", recording.name, note)
