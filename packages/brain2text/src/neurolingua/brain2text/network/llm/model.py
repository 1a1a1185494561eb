"""A causal language model with a LoRA adapter, prompted with embeddings."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from neurolingua.brain2text.network.layers import length_mask
from neurolingua.common.network.pretrained import load_pretrained
from neurolingua.neurodata.errors import InputError, name_some

Adapter = dict[str, Tensor]

_LENGTH_PENALTY = 0.2
_MAX_TOKENS = 60  # generated, unless the prompt itself is longer
_ANSWERS_PER_PASS = 48


class Context(NamedTuple):
    """Left-padded prompts, with the attention cache of all but their last position."""

    embeddings: Tensor
    mask: Tensor
    cache: Any

    def cache_of(self, rows: Tensor) -> Any:
        """Return a copy of the cache for these prompts, which may repeat."""
        cache = copy.deepcopy(self.cache)
        cache.reorder_cache(rows)
        return cache


class LLM:
    """The model ``name``, frozen. It is no ``nn.Module``, so that no checkpoint copies it."""

    def __init__(self, name: str) -> None:
        self.name = name
        # Weights that may go to a GPU stay as they are stored until `to` knows where they go.
        dtype = "auto" if torch.cuda.is_available() else "float32"
        self._model, self.tokenizer = load_pretrained(name, "AutoModelForCausalLM", dtype=dtype)
        if self.tokenizer.eos_token_id is None:
            raise InputError(f"The tokenizer of {name} has no end-of-text token. Name another.")
        ids = torch.arange(0, len(self.tokenizer), max(1, len(self.tokenizer) // 256))
        sample = self._model.get_input_embeddings()(ids).float()
        self.width: int = sample.shape[1]
        self.embedding_norm = float(sample.norm(dim=1).mean())
        self.adapter: dict[str, nn.Parameter] = {}
        self._is_placed = self._is_to_merge = False

    @property
    def model(self) -> Any:
        """The Hugging Face model, which is on the CPU unless `to` has moved it."""
        if not self._is_placed:
            self.to(torch.device("cpu"))
        return self._model

    def to(self, device: torch.device) -> None:
        """Move the model. Its frozen weights are bfloat16 on a GPU that has it, else float32."""
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        for name, parameter in self._model.named_parameters():
            dtype = torch.bfloat16 if has_bf16 and name not in self.adapter else torch.float32
            parameter.data = parameter.data.to(device, dtype)
        self._model.to(device)
        if self._is_to_merge:
            self._model, self.adapter = self._lora.merge_and_unload(), {}
        self._is_placed, self._is_to_merge = True, False

    def own_precision(self) -> torch.autocast:
        """Mix in bfloat16 if the weights have it. In float16, a step would copy all of them."""
        kind, dtype = self.model.device.type, self.model.get_input_embeddings().weight.dtype
        own = dtype if dtype == torch.bfloat16 else None
        return torch.autocast(kind, own, enabled=torch.is_autocast_enabled(kind))

    def add_adapter(self, rank: int, targets: str) -> None:
        """Give the layers named in ``targets`` a LoRA adapter that changes nothing yet."""
        import peft

        names = targets if targets == "all-linear" else [t.strip() for t in targets.split(",")]
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names)
        try:
            self._lora = peft.LoraModel(self._model, {"default": config}, "default")
        except ValueError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"LoRA cannot adapt {targets} in {self.name}: {cause}") from error
        self.adapter = {k: p for k, p in self._model.named_parameters() if p.requires_grad}
        for parameter in self.adapter.values():
            parameter.data = parameter.data.float()

    def load_adapter(self, adapter: Mapping[str, Tensor]) -> None:
        """Copy in an adapter, which must fit tensor for tensor."""
        shapes, given = ({k: t.shape for k, t in of.items()} for of in (self.adapter, adapter))
        if wrong := sorted({key for key, _ in shapes.items() ^ given.items()}):
            raise InputError(f"The adapter does not fit {self.name} at {name_some(wrong, 2)}.")
        self._model.load_state_dict(adapter, strict=False)

    def merge_adapter(self) -> None:
        """Fold the adapter into the weights, for faster decoding and no more training."""
        self._is_placed, self._is_to_merge = False, True  # once they have their precision

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise each text alone, without special tokens."""
        return self.tokenizer(list(texts), add_special_tokens=False)["input_ids"]

    def embed(self, tokens: Sequence[int]) -> Tensor:
        """Return the input embeddings, ``(n_tokens, width)``."""
        ids = torch.tensor(tokens, dtype=torch.int64).to(self.model.device, non_blocking=True)
        return self.model.get_input_embeddings()(ids)

    def embed_words(self, sentences: Sequence[str]) -> list[Tensor]:
        """Return each sentence's ``(n_words, width)``: the mean embedding of each word alone."""
        words = [sentence.split() for sentence in sentences]
        tokens = self.tokens([word for of_sentence in words for word in of_sentence])
        flat = self.embed([token for of_word in tokens for token in of_word]).float()
        counts = torch.tensor(list(map(len, tokens))).to(flat.device, non_blocking=True)
        means = torch.segment_reduce(flat, "mean", lengths=counts, unsafe=True)  # checks would wait
        return list(means.split(list(map(len, words))))

    def loss(self, prompts: Sequence[Tensor], texts: Sequence[str], smoothing: float) -> Tensor:
        """Return the mean cross-entropy of the tokens of ``texts`` after their prompts."""
        from peft.helpers import disable_input_dtype_casting

        answers = self._answers(texts)
        rows = [
            torch.cat([prompt, self.embed(answer[:-1])])
            for prompt, answer in zip(prompts, answers, strict=True)
        ]
        # Padding on the right needs no mask, since no position attends to a later one.
        inputs = pad_sequence(rows, batch_first=True)
        starts, stops = (torch.tensor(list(map(len, of))) for of in (prompts, rows))
        is_answer = length_mask(stops, inputs.shape[1]) & ~length_mask(starts - 1, inputs.shape[1])
        # Each adapter would keep its own copy of its input, cast to float32 and back.
        is_mixed = torch.is_autocast_enabled(inputs.device.type)
        with self._logits_only_at(is_answer), disable_input_dtype_casting(self.model, is_mixed):
            logits = self.model(inputs_embeds=inputs, use_cache=False).logits[0]
        labels = torch.tensor([token for answer in answers for token in answer])
        labels = labels.to(logits.device, non_blocking=True)
        return F.cross_entropy(logits.float(), labels, label_smoothing=smoothing)

    def read(self, prompts: Sequence[Tensor]) -> Context:
        """Run the prompts once, for all the beams and candidates that will follow them."""
        embeddings = pad_sequence(list(prompts), batch_first=True, padding_side="left")
        lengths = torch.tensor(list(map(len, prompts)), device=embeddings.device)
        mask = length_mask(lengths, embeddings.shape[1]).flip(1).long()
        with self._logits_only_at(torch.zeros_like(mask[:, :-1], dtype=torch.bool)):
            output = self.model(
                inputs_embeds=embeddings[:, :-1],
                attention_mask=mask[:, :-1],
                position_ids=_positions(mask)[:, :-1],
                use_cache=True,
            )
        return Context(embeddings, mask, output.cache)

    def propose(self, context: Context, beams: int) -> list[list[str]]:
        """Return each prompt's beams, the best first."""
        from transformers import GenerationConfig

        end, n_prompts = self.tokenizer.eos_token_id, len(context.mask)
        searching = {"length_penalty": _LENGTH_PENALTY, "early_stopping": True} if beams > 1 else {}
        # In place of the model's own settings, which may sample or penalise repetition.
        self.model.generation_config = GenerationConfig(
            num_beams=beams,
            num_return_sequences=beams,
            max_new_tokens=max(_MAX_TOKENS, context.mask.shape[1]),
            eos_token_id=end,
            pad_token_id=end,
            **searching,
        )
        rows = torch.arange(n_prompts, device=context.mask.device).repeat_interleave(beams)
        tokens = self.model.generate(
            inputs_embeds=context.embeddings,
            attention_mask=context.mask,
            cache=context.cache_of(rows),
        )
        texts = self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return [texts[at : at + beams] for at in range(0, len(texts), beams)]

    def score(self, context: Context, candidates: Sequence[Sequence[str]]) -> list[Tensor]:
        """Return the log-probability of each prompt's candidates."""
        counts = list(map(len, candidates))
        answers = self._answers([text for texts in candidates for text in texts])
        owners = torch.repeat_interleave(torch.tensor(counts, device=context.mask.device))
        scores = [
            self._score(context, rows, answers[at * _ANSWERS_PER_PASS :][: len(rows)])
            for at, rows in enumerate(owners.split(_ANSWERS_PER_PASS))
        ]
        return list(torch.cat(scores).split(counts))

    def _score(self, context: Context, rows: Tensor, answers: list[list[int]]) -> Tensor:
        labels = pad_sequence(list(map(torch.tensor, answers)), batch_first=True).to(rows.device)
        lengths = torch.tensor(list(map(len, answers)), device=rows.device)
        is_answer = length_mask(lengths, labels.shape[1])
        mask = torch.cat([context.mask[rows, :-1], is_answer], dim=1)
        given = self.model.get_input_embeddings()(labels[:, :-1])
        with self._logits_only_at(is_answer):
            logits = self.model(
                inputs_embeds=torch.cat([context.embeddings[rows, -1:], given], dim=1),
                attention_mask=mask,
                position_ids=_positions(mask)[:, -labels.shape[1] :],
                cache=context.cache_of(rows),
            ).logits[0]
        costs = F.cross_entropy(logits.float(), labels[is_answer], reduction="none")
        return -torch.segment_reduce(costs, "sum", lengths=lengths)

    def _answers(self, texts: Sequence[str]) -> list[list[int]]:
        return [[*tokens, self.tokenizer.eos_token_id] for tokens in self.tokens(texts)]

    @contextmanager
    def _logits_only_at(self, is_wanted: Tensor) -> Iterator[None]:
        """Run the costly output layer only at these positions; logits become ``(1, n, vocab)``."""
        head = self.model.get_output_embeddings()
        rows, steps = is_wanted.nonzero().to(self.model.device, non_blocking=True).T
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0][rows, steps][None]):
            yield


def _positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(dim=1) - 1).clamp(min=0)


def average_factors(adapters: Iterable[Adapter]) -> Adapter:
    """Average tensor by tensor, one adapter at a time. It makes sense only after a common start."""
    mean: Adapter = {}
    for count, adapter in enumerate(adapters, 1):
        for key, tensor in adapter.items():
            mean[key] = mean.get(key, tensor).lerp(tensor, 1 / count)
    return mean


def average_products(adapters: Iterable[Adapter]) -> Adapter:
    """Return the adapter whose product is the mean of the products; its rank is their sum."""
    adapters = list(adapters)
    return {
        key: torch.cat([a[key] for a in adapters])
        if "lora_A" in key
        else torch.cat([a[key] for a in adapters], dim=1) / len(adapters)
        for key in adapters[0]
    }
