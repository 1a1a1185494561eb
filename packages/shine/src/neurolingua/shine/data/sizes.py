"""Default sizes, which grow with the amount of training data."""

from typing import NamedTuple


class Sizes(NamedTuple):
    """SHINE's width, the window in seconds, and the decay of the weights' running average."""

    width: int
    window: float
    average_decay: float


def default_sizes(seconds: float) -> Sizes:
    """Return the sizes for ``seconds`` of training signal, over all listeners."""
    if seconds < 2 * 3600:
        return Sizes(32, 2.0, 0.98)
    return Sizes(64, 4.0, 0.995) if seconds < 10 * 3600 else Sizes(96, 8.0, 0.999)
