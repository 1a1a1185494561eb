import pytest
import torch

from tests.gpu.stand_in import standing_in


@pytest.fixture(autouse=True)
def stand_in(request):
    """The stand-in that answers to ``"cuda"``, or None where there is a card."""
    if torch.cuda.is_available():
        yield None
        return
    if request.node.get_closest_marker("card"):
        pytest.skip("No CUDA device.")
    with standing_in() as device:
        yield device
