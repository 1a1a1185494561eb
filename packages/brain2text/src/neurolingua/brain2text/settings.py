"""The groups of ``--model`` options."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from neurolingua.neurodata.errors import InputError, check_choice

Kind = Literal["asynchronous", "causal", "synchronous"]
Adapters = Literal["joint", "soup"]
Average = Literal["factors", "products"]

_MAX_WIDTH = 10_000  # of the beam

# From so many hours of training data on: the convolutions' width, the Conformer's, its layers.
_SIZES = {0: (64, 96, 3), 20: (192, 256, 4), 60: (512, 512, 4)}


@dataclass(frozen=True)
class Architecture:
    """The encoder's shape. Sizes left as None grow with the hours of training data.

    Attributes
    ----------
    kind : {"asynchronous", "causal", "synchronous"}
        Brain2Qwerty v2; its form for streams; or v1, which must be told when keys were pressed.
    conv_width : int or None
        Features in the convolutions.
    width : int or None
        Features in the Conformer, or in v1's transformer.
    n_layers : int or None
        Layers of the Conformer, or of v1's transformer. With 0, the encoder is convolutional.
    n_blocks : int
        Residual convolutions before the Conformer.
    frame_rate : float or None
        Frames per second in the Conformer; by default 25 for letters, and 50 for phonemes.
    labels_per_frame : int
        CTC outputs in each frame. The letters of speech, being faster than typing, need two.
    virtual_channels : int or None
        Merge the sensors into this many channels by their positions, as the paper does.
    projection : int
        Features between the merger and the subjects' layers.
    dropout : float
        Dropout in the Conformer.
    attention_dropout : float
        Dropout on the attention weights, which keeps a CPU from its fused kernel.
    conv_dropout : float
        Dropout in the convolutions.
    input_dropout : float
        Dropout before the first convolution.
    lookahead : float
        Seconds past a frame that the causal encoder may read, from 0.1 to 1.

    Examples
    --------
    >>> Architecture(n_layers=2).sized(hours=30).width
    256
    """

    kind: Kind = "asynchronous"
    conv_width: int | None = None
    width: int | None = None
    n_layers: int | None = None
    n_blocks: int = 3
    frame_rate: float | None = None
    labels_per_frame: int = 1
    virtual_channels: int | None = None
    projection: int = 512
    dropout: float = 0.1
    attention_dropout: float = 0.0
    conv_dropout: float = 0.0
    input_dropout: float = 0.0
    lookahead: float = 0.32

    def __post_init__(self) -> None:
        check_choice("encoder.kind", self.kind, Kind)
        check_shares(self, "dropout", "attention_dropout", "conv_dropout", "input_dropout")
        check_least(1, self, "conv_width", "width", "virtual_channels", "projection")
        check_least(1, self, "n_blocks", "frame_rate", "labels_per_frame")
        check_least(int(self.kind == "synchronous"), self, "n_layers")
        if not 0.1 <= self.lookahead <= 1:
            raise InputError(f"lookahead must be from 0.1 to 1 s, got {self.lookahead}.")
        if (self.width or 8) % 8:
            raise InputError(f"width must be a multiple of 8, got {self.width}.")

    def sized(self, hours: float) -> Self:
        """Fill in the sizes that are left open."""
        conv_width, width, n_layers = _SIZES[max(least for least in _SIZES if least <= hours)]
        return replace(
            self,
            conv_width=self.conv_width or conv_width,
            width=self.width or width,
            n_layers=n_layers if self.n_layers is None else self.n_layers,
        )

    def with_dropout_of(self, other: Self) -> Self:
        """Take the dropout rates of ``other``, whose sizes must be open or the same."""
        asked = asdict(other)
        rates = {name: asked.pop(name) for name in list(asked) if name.endswith("dropout")}
        for name, value in asked.items():
            if value not in (None, own := getattr(self, name)):
                raise InputError(f"The run's encoder.{name} is {own}, not {value}. Keep it.")
        return replace(self, **rates)


@dataclass(frozen=True)
class Augmentation:
    """How training signals are varied.

    Attributes
    ----------
    offset : float
        Standard deviation of a constant that is added to each channel.
    noise : float
        Standard deviation of white noise that is added.
    stretch : float
        Largest share by which a batch is made longer or shorter.
    time_mask : float
        Longest span of time that is zeroed, in seconds.
    n_time_masks : int
        Spans of time that are zeroed in each sentence.
    crosstalk : float
        Size of a random mixture of the channels that is added, as if the sensors had moved.
    channel_mask : float
        Largest share of neighbouring channels that is zeroed.
    shared_masks : bool
        Mask a whole batch alike, instead of each sentence on its own.
    generic : float
        Share of sentences that go through the generic input layer, which new subjects get.
    idle : float
        Share of sentences that are centred on the rest before them, as a stream's running scale
        centres them when it has seen little but rest.

    Examples
    --------
    >>> stronger = Augmentation(noise=0.3, time_mask=0.5)
    """

    offset: float = 0.1
    noise: float = 0.0
    stretch: float = 0.15
    time_mask: float = 0.2
    n_time_masks: int = 1
    crosstalk: float = 0.0
    channel_mask: float = 0.0
    shared_masks: bool = False
    generic: float = 0.05
    idle: float = 0.0

    def __post_init__(self) -> None:
        check_shares(self, "stretch", "channel_mask", "generic", "idle")
        check_least(0, self, "offset", "noise", "time_mask", "n_time_masks", "crosstalk")


@dataclass(frozen=True)
class Search:
    """The beam search and its language models.

    Attributes
    ----------
    language_model : str or None
        A pretrained causal model, on the Hugging Face hub or in a folder; null needs no download.
    lexicon : bool
        Prefer real words. It is always on with a language model, a vocabulary or phonemes.
    order : int
        Order of the character n-gram.
    arpa : str or None
        An ARPA file of characters or words, to use instead of training that n-gram.
    width : int
        Candidate texts that the search keeps; with a pretrained model, at least 1,000.
    max_labels : int
        Letters tried in each frame, where no lexicon limits them.
    weight : float or None
        Weight of the n-gram in the search without a lexicon; by default from validation data.
    bonus : float
        Score added per character, if the weight is given.

    Examples
    --------
    >>> fixed = Search(order=6, weight=0.9)  # validation data then does not choose the weight
    """

    order: int = 8
    arpa: str | None = None
    width: int = 100
    max_labels: int = 12
    weight: float | None = None
    bonus: float = 0.0
    language_model: str | None = "HuggingFaceTB/SmolLM2-135M"
    lexicon: bool = True

    def __post_init__(self) -> None:
        for name in ("arpa", "language_model"):  # checkpoints hold no Path
            object.__setattr__(self, name, getattr(self, name) and str(getattr(self, name)))
        check_least(1, self, "order", "width", "max_labels")
        check_least(0, self, "weight")
        if not math.isfinite((self.weight or 0) + self.bonus):
            raise InputError(
                f"weight and bonus must be finite, got {self.weight} and {self.bonus}."
            )
        if self.width > _MAX_WIDTH:
            raise InputError(f"search.width must be at most {_MAX_WIDTH}, got {self.width}.")


@dataclass(frozen=True)
class Language:
    """The large language model, and how it is trained on the encoder's output.

    Attributes
    ----------
    name : str or None
        A causal model on the Hugging Face hub, or a folder. None leaves the LLM stage out.
    rank : int
        Rank of the LoRA adapter, whose alpha is twice that.
    targets : str
        The layers to adapt, between commas; or all-linear.
    neuro_tokens : bool
        Prompt with a vector per word of signal, besides the CTC text.
    modality_dropout : float
        Share of the prompt's CTC tokens and word vectors that training zeroes.
    label_smoothing : float
        Label smoothing of the next-token loss.
    align_from : int or None
        Epoch of the encoder's training from which word vectors are aligned along with it.
    read_from : int or None
        Epoch of the encoder's training from which the adapter is trained along with it.
    align_epochs : int
        Epochs of aligning word vectors, once the encoder is frozen.
    epochs : int
        Epochs of training adapters, once the encoder and word vectors are frozen.
    text_sentences : int
        Before those epochs, train the adapter on up to this many sentences of data.lm_text, which
        are corrupted as the encoder errs.
    adapters : {"joint", "soup"}
        joint trains one adapter for all. soup trains one per subject, and averages them.
    average : {"factors", "products"}
        Average the adapters' two factors apart, as the paper does, or their products.
    match_errors : bool
        Add noise to the training signals until the frozen encoder errs as on validation data.
    max_sentences : int or None
        Train the adapters, behind the frozen encoder, on at most this many sentences in all.
    lr : float
        Learning rate of the frozen stages.
    batch_size : int
        Sentences per step of the frozen stages, in each process.
    beams : int
        Beams in generation.

    Examples
    --------
    >>> Language("Qwen/Qwen3-0.6B", align_from=150, read_from=225).last_start
    225
    """

    name: str | None = None
    rank: int = 16
    targets: str = "all-linear"
    neuro_tokens: bool = True
    modality_dropout: float = 0.1
    label_smoothing: float = 0.02
    align_from: int | None = None
    read_from: int | None = None
    align_epochs: int = 4
    epochs: int = 2
    adapters: Adapters = "joint"
    average: Average = "products"
    match_errors: bool = True
    max_sentences: int | None = None
    lr: float = 1e-3
    batch_size: int = 8
    beams: int = 4
    text_sentences: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name and str(self.name))  # checkpoints hold no Path
        check_choice("llm.adapters", self.adapters, Adapters)
        check_choice("llm.average", self.average, Average)
        check_shares(self, "modality_dropout", "label_smoothing", "lr")
        check_least(0, self, "align_from", "read_from", "align_epochs", "epochs", "text_sentences")
        check_least(1, self, "rank", "max_sentences", "batch_size", "beams")
        if self.read_from is None and not self.epochs:
            raise InputError("Nothing trains the adapter. Set llm.epochs or llm.read_from.")
        if self.neuro_tokens and self.align_from is None and not self.align_epochs:
            raise InputError("Nothing aligns the words. Set llm.align_epochs or llm.align_from.")

    @property
    def last_start(self) -> int | None:
        """The epoch at which the last loss joins the encoder's training, if any does."""
        starts = [start for start in (self.align_from, self.read_from) if start is not None]
        return max(starts) if self.name and starts else None


def check_shares(settings: Any, *names: str) -> None:
    """Refuse attributes that are not from 0 to below 1."""
    for name in names:
        if not 0 <= (value := getattr(settings, name)) < 1:
            raise InputError(f"{name} must be from 0 to below 1, got {value}.")


def check_least(least: int, settings: Any, *names: str) -> None:
    """Refuse attributes below ``least``; None is accepted."""
    for name in names:
        if (value := getattr(settings, name)) is not None and not value >= least:
            raise InputError(f"{name} must be at least {least}, got {value}.")
