"""What a trained model expects of its input."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from neurolingua.neurodata.channels import match_channels
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.preprocessing import Preprocessing
from neurolingua.neurodata.recording import Recording


@dataclass(frozen=True)
class Schema:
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
    subjects: tuple[str, ...]
    simulated: bool

    def arrange(self, recording: Recording) -> Recording:
        """Return ``recording`` with the model's channels, in the model's order."""
        return match_channels(recording, self.channels, self.n_chans)

    def prepare(self, recording: Recording) -> Recording:
        """Preprocess a new recording as in training, but for scaling, and arrange it."""
        if recording.channels is None:
            recording = replace(self.arrange(recording), channels=self.channels)
        settings = self.preprocessing
        if recording.channel_types is None:  # names will choose the channels just as well
            settings = replace(settings, channels=None)
        return self.arrange(settings.prepare_signal(recording))

    def check_same_input(self, other: "Schema") -> None:
        """Refuse data that was prepared or ordered otherwise than the model's."""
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
    def from_dict(cls, values: dict[str, Any]) -> "Schema":
        """Undo `to_dict`."""
        return replace(cls(**values), preprocessing=Preprocessing(**values["preprocessing"]))
