import sys

import pytest

from experiments.llm_memory import Qwen3, budget, check

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def test_the_sums_agree_with_a_small_model(tmp_path):
    rows = check(Qwen3(160, 608, 8, 4, 1, 64), 8, tmp_path / "model")
    for name in ("adapter", "activations"):
        assert rows[name][1] == pytest.approx(rows[name][0], rel=0.03)
    for name in ("peak of a step", "peak of a search"):
        assert rows[name][0] / 2 < rows[name][1] < rows[name][0]
    summed, measured = rows["host memory on loading"]
    assert measured < 1.5 * summed  # a copy in float32 would double it


def test_every_stage_of_the_paper_fits_80_gb():
    assert max(sum(parts.values()) for parts in budget(68, 30).values()) < 0.85 * 80e9
