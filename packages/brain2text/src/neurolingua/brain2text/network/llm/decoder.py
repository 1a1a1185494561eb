"""Decoding a sentence with an LLM, prompted with the greedy CTC text and the neuro-tokens."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.model import LLM, Adapter, Context
from neurolingua.brain2text.network.llm.neuro_tokens import WordTokenizer
from neurolingua.brain2text.settings import Language
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.errors import InputError


class Prompt(NamedTuple):
    """The prompt of one sentence: the greedy text, and ``(n_words, llm_width)`` word vectors."""

    guess: str
    vectors: Tensor | None = None  # plain text has none


class LlmDecoder(nn.Module):
    """An LLM with a LoRA adapter, and a word tokenizer for encoder frames of ``width`` features.

    The adapter and the word tokenizer are its parameters. The frozen LLM is stored by name only.
    """

    def __init__(self, settings: Language, width: int, alphabet: Alphabet) -> None:
        super().__init__()
        assert settings.name is not None
        self.settings, self.width, self.alphabet = settings, width, alphabet
        self.llm = LLM(settings.name)
        self.llm.add_adapter(settings.rank, settings.targets)
        self.words = WordTokenizer(width, self.llm.width)
        self.adapter = nn.ParameterList(self.llm.adapter.values())
        self._labels = self.llm.tokens(["CTC: ", "\nMEG: ", "\nOutput: "])

    def place(self, device: torch.device) -> Self:
        """Move to ``device``, with the LLM."""
        self.llm.to(device)
        return self.to(device)

    def prompts(self, encoded: Encoded) -> list[Prompt]:
        """Read the greedy text and the word vectors off a batch."""
        both = torch.column_stack([encoded.logits.argmax(dim=-1), encoded.lengths]).cpu()
        paths, lengths = both[:, :-1], both[:, -1]  # one download, so one wait
        vectors = self.words(encoded.frames, paths == self.alphabet.space, lengths)
        unpadded = zip(paths.numpy(), lengths.tolist(), strict=True)
        guesses = [self.alphabet.collapse(path[:length]) for path, length in unpadded]
        return list(map(Prompt, guesses, vectors))

    def attend(self, encoded: Encoded) -> Context:
        """Run the LLM over the prompts of a batch, ready to generate or score their answers."""
        return self.llm.read(self.embed_prompts(self.prompts(encoded)))

    def alignment_loss(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> Tensor:
        """Return the contrastive loss between word vectors and the words' embeddings."""
        vectors = [prompt.vectors for prompt in prompts if prompt.vectors is not None]
        return self.words.alignment_loss(vectors, self.llm.embed_words(texts))

    def reading_loss(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> Tensor:
        """Return the LLM's next-token loss on ``texts``."""
        with self.llm.own_precision():
            return self.llm.loss(self.embed_prompts(prompts), texts, self.settings.label_smoothing)

    def embed_prompts(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        """Embed ``CTC: guess MEG: vectors Output:``, each ``(n_positions, llm_width)``."""
        ctc, meg, output = map(self.llm.embed, self._labels)
        guesses, embedded = self.llm.tokens([prompt.guess for prompt in prompts]), []
        for prompt, tokens in zip(prompts, guesses, strict=True):
            pieces = [ctc, self._drop_some(self.llm.embed(tokens))]
            if self.settings.neuro_tokens and prompt.vectors is not None:
                # Alignment fixes only their direction, so they take the length of an embedding.
                vectors = F.normalize(prompt.vectors.float(), dim=1) * self.llm.embedding_norm
                pieces += [meg, self._drop_some(vectors.to(meg))]
            embedded.append(torch.cat([*pieces, output]))
        return embedded

    def _drop_some(self, embeddings: Tensor) -> Tensor:
        if not self.training:
            return embeddings
        draws = torch.rand(len(embeddings), 1, device=embeddings.device)
        return embeddings * (draws >= self.settings.modality_dropout)

    def copy_adapter(self) -> Adapter:
        """Return the adapter's tensors by their names in the LLM."""
        return {key: tensor.detach().cpu().clone() for key, tensor in self.llm.adapter.items()}

    def export(self) -> Checkpoint:
        """Return the plain values and tensors from which `from_checkpoint` rebuilds it."""
        return {
            "settings": asdict(self.settings),
            "width": self.width,
            "embedding_norm": self.llm.embedding_norm,
            "words": {key: value.cpu().clone() for key, value in self.words.state_dict().items()},
            "adapter": self.copy_adapter(),
        }

    def load(self, saved: Checkpoint) -> None:
        """Take the weights of an `export`, which must be of the same LLM."""
        if not math.isclose(self.llm.embedding_norm, saved["embedding_norm"], rel_tol=1e-5):
            raise InputError(
                f"{self.llm.name} is not the model that the adapter was trained on, "
                f"{saved['settings']['name']}, or it has changed since."
            )
        self.words.load_state_dict(saved["words"])
        self.llm.load_adapter(saved["adapter"])

    @classmethod
    def from_checkpoint(cls, saved: Checkpoint, alphabet: Alphabet, llm: str | None = None) -> Self:
        """Rebuild it for inference. ``llm`` says where its base model is, if it has moved."""
        settings = Language(**saved["settings"])
        decoder = cls(replace(settings, name=llm or settings.name), saved["width"], alphabet)
        decoder.load(saved)
        decoder.llm.merge_adapter()
        return decoder.requires_grad_(False).eval()
