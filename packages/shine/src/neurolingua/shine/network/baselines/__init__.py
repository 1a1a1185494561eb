"""The nine networks that Xu et al. (2026) compare SHINE with, and all networks by name.

The nine are that paper's own loose adaptations, not the networks published under these names.

They are the SHINE paper's own loose adaptations, and not the networks published under these names.
They have the authors' fixed sizes, no input for the subject, and all use SHINE's loss.
"""

from neurolingua.shine.network.baselines.convolutional import (
    AWaveNet,
    BrainMagick,
    ConvConcatNet,
    DilatedConv,
    Vlaai,
)
from neurolingua.shine.network.baselines.sequential import CnnLstm, HappyQuokka
from neurolingua.shine.network.baselines.unets import Dmf2Mel, Ssm2Mel
from neurolingua.shine.network.shine import Network, Shine

NETWORKS: dict[str, type[Network]] = {
    "shine": Shine,
    "brainmagick": BrainMagick,
    "vlaai": Vlaai,
    "happyquokka": HappyQuokka,
    "convconcatnet": ConvConcatNet,
    "awavenet": AWaveNet,
    "cnn-lstm": CnnLstm,
    "dilatedconv": DilatedConv,
    "ssm2mel": Ssm2Mel,
    "dmf2mel": Dmf2Mel,
}
