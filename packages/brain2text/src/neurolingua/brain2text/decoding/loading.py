"""Opening a stored run's decoder, which can be recalibrated and saved again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.data.phones import stored_alphabet
from neurolingua.brain2text.decoding.decoder import Decoder, tuned_decoder
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.recalibration import Recalibrator
from neurolingua.common.storage.checkpoints import (
    Checkpoint,
    read_checkpoint,
    stamp,
    write_checkpoint,
)
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.neurodata import InputError
from neurolingua.neurodata.formats.opening import Source


@dataclass(frozen=True, repr=False)
class StoredDecoder(Decoder):
    """A `Decoder` with the checkpoint that `load` read."""

    checkpoint: Checkpoint = field(repr=False, kw_only=True)

    def adapt(
        self, sources: "Source | Sequence[Source]", subject: str | None = None, **options: Any
    ) -> Self:
        """Return a decoder whose layer for ``subject`` is recalibrated on unlabelled recordings.

        ``sources`` is one recording or a list, and ``options`` are as for calling the decoder.
        The subject may be new. This decoder and its run stay as they are.
        """
        return Recalibrator(self, subject).fit(sources, **options).decoder

    def save(self, out: str | Path) -> None:
        """Write the model, with its recalibrated layers and no scores, to a new folder."""
        (run := check_new(out)).path.mkdir(parents=True, exist_ok=True)
        write_checkpoint(run.model, self.checkpoint | {"layers": self.layers} | stamp("brain2text"))


def check_new(out: str | Path) -> RunFolder:
    """Refuse to save where there is something already, or where a file is in the way."""
    folder = Path(out).expanduser()
    if any(path.is_file() for path in (folder, *folder.parents)) or any(folder.glob("[!.]*")):
        raise InputError(f"{folder} is taken. Save the result to a new or empty folder.")
    return RunFolder(folder)


def load(
    run: str | Path,
    llm: str | None = None,
    device: str | torch.device = "cpu",
    language_model: str | None = None,
) -> StoredDecoder:
    """Return the decoder of a run folder, or of a checkpoint file, on ``device``.

    ``llm`` and ``language_model`` name the run's base LLM and its search's model, if they moved.
    """
    checkpoint = _read_tuned(run)
    decoder = tuned_decoder(checkpoint, llm, language_model)
    return StoredDecoder(**vars(decoder), checkpoint=checkpoint).to(device)


def load_ngram(run: str | Path) -> NGram[Alphabet]:
    """Return the character n-gram of a run, without loading its networks."""
    saved = _read_tuned(run)
    if (alphabet := stored_alphabet(saved["decoder"])).words:
        raise InputError(f"{run} decodes phonemes, so it has no n-gram of characters.")
    return NGram.from_tensors(saved["writer"]["ngram"], alphabet)


def _read_tuned(run: str | Path) -> Checkpoint:
    checkpoint = read_checkpoint(run, "brain2text")
    if not checkpoint["writer"]:
        raise InputError(f"{run} has no tuned decoder yet. Continue it with fit --resume.")
    return checkpoint
