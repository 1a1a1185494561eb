import pytest
import torch
import transformers

from experiments.tiny import write_tiny_model
from neurolingua.brain2text.network.llm.model import LLM


def test_an_llm_stored_in_bf16_is_float32_on_the_cpu_alone(tmp_path):
    write_tiny_model(folder := tmp_path / "llm")
    transformers.AutoModelForCausalLM.from_pretrained(folder).bfloat16().save_pretrained(folder)
    losses = []
    for device, dtype in (("cpu", torch.float32), ("cuda", torch.bfloat16)):
        torch.manual_seed(0)
        llm = LLM(str(folder))
        llm.add_adapter(2, "all-linear")
        assert {weight.dtype for weight in llm.adapter.values()} == {torch.float32}
        llm.load_adapter({name: torch.randn(w.shape) / 4 for name, w in llm.adapter.items()})
        llm.merge_adapter()
        llm.to(torch.device(device))
        assert {weight.dtype for weight in llm.model.parameters()} == {dtype}
        losses.append(float(llm.loss([llm.embed([1, 2, 3])], ["a sentence"], 0)))
    assert losses[1] == pytest.approx(losses[0], rel=2e-3)
