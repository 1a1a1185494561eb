from .baselines import NETWORKS as NETWORKS
from .data import ShineDataModule as ShineDataModule
from .decoder import Decoder as Decoder
from .decoder import load as load
from .module import ShineModule as ShineModule
from .network import Shine as Shine
