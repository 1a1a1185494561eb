from .api import fit as fit
from .decoding.decoder import Decoder as Decoder
from .decoding.decoder import load as load
from .network.baselines import NETWORKS as NETWORKS
from .network.shine import Shine as Shine
from .training.datamodule import ShineDataModule as ShineDataModule
from .training.module import ShineModule as ShineModule
