"""Default sizes, which grow with the amount of training data.

On hours of simulated listeners, the network learns a linear filter first, and finds the rest of
the response only after a plateau of about 1,500 steps. Epochs are therefore long enough for the
default patience to span that, and probation waits for it. The sizes for 12 hours or more are near
the paper's, and have not been tuned.
"""

from typing import NamedTuple


class Sizes(NamedTuple):
    """The defaults for one amount of data.

    Attributes
    ----------
    width : int
        SHINE's features per time step.
    window : float
        Length of a training window, in seconds.
    average_decay : float
        Decay per step of the weights' running average.
    epoch_steps, probation_steps : int
        The fewest steps in an epoch of random crops, and in the network's probation.
    """

    width: int
    window: float
    average_decay: float
    epoch_steps: int = 500
    probation_steps: int = 2000


def default_sizes(seconds: float) -> Sizes:
    """Return the sizes for ``seconds`` of training signal, over all listeners."""
    if seconds < 2 * 3600:
        return Sizes(32, 2.0, 0.98, epoch_steps=40, probation_steps=0)
    return Sizes(32, 2.0, 0.995) if seconds < 12 * 3600 else Sizes(96, 8.0, 0.999)
