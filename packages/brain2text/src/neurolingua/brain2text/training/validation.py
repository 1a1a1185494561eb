"""Validation sentences with the trained encoder's output, computed once for all later stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch

from neurolingua.brain2text.data.batches import Example, map_groups, spread_out
from neurolingua.brain2text.decoding.decoder import Decoder, Output
from neurolingua.brain2text.network.encoder import Encoded

_MAX_SENTENCES = 256  # they set only a handful of numbers


@dataclass(frozen=True)
class Validation:
    """Sentences, the `Encoded.rows` of each, and the device on which to use them."""

    examples: list[Example]
    rows: list[Encoded]
    device: torch.device

    @classmethod
    def encode(cls, decoder: Decoder, examples: Sequence[Example]) -> Self:
        """Encode evenly spaced ``examples``."""
        kept = spread_out(examples, _MAX_SENTENCES)
        return cls(kept, decoder.apply(kept, Encoded.rows), decoder.encoder.device)

    @property
    def texts(self) -> list[str]:
        """The references."""
        return [example.text for example in self.examples]

    def at_most(self, limit: int) -> Self:
        """Keep evenly spaced sentences."""
        examples, rows = spread_out(self.examples, limit), spread_out(self.rows, limit)
        return replace(self, examples=examples, rows=rows)

    @torch.no_grad()
    def apply(self, function: Callable[[Encoded], Sequence[Output]]) -> list[Output]:
        """Return what `Decoder.apply` would."""

        def run(positions: list[int]) -> Sequence[Output]:
            return function(Encoded.join([self.rows[at] for at in positions], self.device))

        return map_groups(self.examples, run)
