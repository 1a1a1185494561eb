"""A dense convolution for time-major signals."""

import torch.nn.functional as F
from torch import Tensor, nn


class TimeConv(nn.Conv1d):
    """A convolution of ``(batch, n_times, width)``, computed channels-last to avoid copies.

    With an odd kernel and no stride it keeps the length if ``padded``, and else loses `span` steps.
    """

    @property
    def span(self) -> int:
        """The number of steps from the first tap to the last."""
        return self.dilation[0] * (self.kernel_size[0] - 1)

    def forward(self, x: Tensor, padded: bool = True) -> Tensor:
        # Kernels are fastest along an image's width.
        image, taps = x.mT.unsqueeze(2), self.weight.unsqueeze(2)
        stride, padding = (1, *self.stride), (0, padded * self.span // 2)
        return F.conv2d(image, taps, self.bias, stride, padding, (1, *self.dilation)).squeeze(2).mT
