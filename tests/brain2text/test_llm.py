import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from experiments import plain_brain2qwerty as plain
from neurolingua.brain2text import Alphabet, Language
from neurolingua.brain2text.evaluation.semantics import SentenceEmbedder
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.network.llm.model import LLM, average_factors, average_products
from neurolingua.brain2text.network.llm.neuro_tokens import find_words, pair_words
from neurolingua.brain2text.training.llm.stages import with_soup
from neurolingua.neurodata.errors import InputError
from tests.brain2text.typists import LETTERS

ALPHABET = Alphabet(LETTERS)
TEXTS = ["ant bat ant", "ten bee tea nab tab"]


def trained(qwen, seed=0):
    torch.manual_seed(seed)
    reader = LlmDecoder(Language(qwen, rank=2), 8, ALPHABET).eval()
    with torch.no_grad():
        for tensor in reader.adapter:
            tensor.normal_(0, 0.1)
    return reader


def encoded(lengths=(24, 24)):
    generator = torch.Generator().manual_seed(1)
    logits, frames = (torch.randn(2, 24, n, generator=generator) for n in (ALPHABET.n_classes, 8))
    return Encoded(logits, torch.tensor(lengths), frames)


def prompts(reader, lengths=(24, 9)):
    return reader.embed_prompts(reader.prompts(encoded(lengths)))


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=9), min_size=1, max_size=4))
def test_words_are_the_runs_between_spaces(rows):
    rows = list(map(torch.tensor, rows))
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    is_in_word, sizes, counts = find_words(padded, torch.tensor(list(map(len, rows))))
    expected = [plain.find_words(row, space=True) for row in rows]
    found = is_in_word.nonzero()[:, 1].split(sizes.tolist())
    assert [word.tolist() for word in found] == [word for words in expected for word in words]
    assert counts.tolist() == list(map(len, expected))


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_dtw_pairs_as_the_plain_one_does_also_in_ties(sizes, seed):
    generator = torch.Generator().manual_seed(seed)
    vectors, targets = (
        [torch.eye(3)[torch.randint(3, (n,), generator=generator)] for n in side]
        for side in zip(*sizes, strict=True)
    )
    targets = [rows * torch.arange(1, len(rows) + 1)[:, None] for rows in targets]  # told apart
    expected = [t[plain.first_matches(v, t)] for v, t in zip(vectors, targets, strict=True)]
    assert torch.equal(pair_words(vectors, targets), torch.cat(expected))


def test_both_losses_equal_the_plain_ones_and_reach_the_encoder(qwen):
    reader, batch = trained(qwen), encoded()
    batch.frames.requires_grad_()
    read = reader.prompts(batch)
    ours = reader.alignment_loss(read, TEXTS), reader.reading_loss(read, TEXTS)
    torch.testing.assert_close(
        ours, plain.language_losses(reader, batch.logits, batch.frames, TEXTS)
    )
    assert all(torch.autograd.grad(loss, batch.frames, retain_graph=True)[0].any() for loss in ours)


def test_modality_dropout_zeroes_whole_tokens_in_training_only(qwen):
    reader = trained(qwen)
    whole = prompts(reader)[0]
    torch.manual_seed(0)
    dropped = torch.stack([prompts(reader.train())[0] for _ in range(20)])
    is_zero = ~dropped.any(dim=2)
    assert 0.02 < is_zero.float().mean() < 0.1
    assert torch.equal(dropped[~is_zero], whole.expand_as(dropped)[~is_zero])


@torch.no_grad()
@pytest.mark.parametrize("beams", [1, 3])
def test_beams_from_a_shared_cache_are_those_of_each_prompt_alone(qwen, beams):
    llm = (reader := trained(qwen)).llm
    proposed = llm.propose(llm.read(prompts(reader)), beams)
    for prompt, texts in zip(prompts(reader), proposed, strict=True):
        alone = llm.model.generate(inputs_embeds=prompt[None])
        assert texts == llm.tokenizer.batch_decode(alone, skip_special_tokens=True)
        assert len(texts) == beams


@torch.no_grad()
def test_a_candidates_score_is_its_teacher_forced_likelihood(qwen):
    llm, candidates = (reader := trained(qwen)).llm, [[*TEXTS, ""] * 20, ["net"]]
    scores = llm.score(llm.read(prompts(reader)), candidates)
    for prompt, texts, found in zip(prompts(reader), candidates, scores, strict=True):
        expected = [-llm.loss([prompt], [t], 0) * (len(llm.tokens([t])[0]) + 1) for t in texts]
        torch.testing.assert_close(found, torch.stack(expected), atol=1e-3, rtol=0)


@torch.no_grad()
def test_adapters_come_back_whole_or_not_at_all(qwen):
    reader = trained(qwen)
    saved, expected = reader.export(), reader.llm.loss(prompts(reader), TEXTS, 0)
    loaded = LlmDecoder.from_checkpoint(saved, ALPHABET)
    torch.testing.assert_close(loaded.llm.loss(prompts(loaded), TEXTS, 0), expected)
    assert abs(LLM(qwen).loss(prompts(reader), TEXTS, 0) - expected) > 0.01

    with pytest.raises(InputError, match="not the model that the adapter was trained on"):
        LlmDecoder.from_checkpoint(saved | {"embedding_norm": 9.0}, ALPHABET)
    key, tensor = saved["adapter"].popitem()
    saved["adapter"][key.replace("lora_B", "lora_C")] = tensor
    with pytest.raises(InputError, match="does not fit"):
        LlmDecoder.from_checkpoint(saved, ALPHABET)


@torch.no_grad()
def test_a_soup_of_products_is_the_mean_of_the_adapted_models(qwen):
    saved = [trained(qwen, seed).export() for seed in range(3)]
    adapters = [each["adapter"] for each in saved]

    def weights(checkpoint):
        model = LlmDecoder.from_checkpoint(checkpoint, ALPHABET).llm.model
        return torch.nn.utils.parameters_to_vector(model.parameters())

    mean = torch.stack(list(map(weights, saved))).mean(0)
    torch.testing.assert_close(weights(with_soup(saved[0], adapters, "products")), mean)
    assert not torch.allclose(weights(with_soup(saved[0], adapters, "factors")), mean, atol=1e-3)
    torch.testing.assert_close(average_factors(adapters[:1] * 2), average_products(adapters[:1]))


def test_a_model_that_is_missing_pickled_or_of_other_layers_is_refused(qwen, tmp_path):
    llm = LLM(qwen)
    llm.tokenizer.save_pretrained(tmp_path)
    llm.model.config.save_pretrained(tmp_path)
    torch.save(llm.model.state_dict(), tmp_path / "pytorch_model.bin")
    for name in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="cannot be loaded"):
            LLM(str(name))
    with pytest.raises(InputError, match="cannot adapt c_attn"):
        llm.add_adapter(2, "c_attn")


def test_semantic_distance_is_that_of_each_sentences_mean_state_alone(bert):
    def alone(text):
        states = meanings.model(torch.tensor([meanings.tokenizer.encode(text)])).last_hidden_state
        return states[0].mean(0) / states[0].mean(0).norm()

    meanings = SentenceEmbedder(bert)
    expected = [0, float(alone(TEXTS[1]).dist(alone(TEXTS[0])))]
    assert meanings.distances(TEXTS, TEXTS[:1] * 2) == pytest.approx(expected, abs=1e-5)
    assert expected[1] > 0.01
