from .data import BenjiDataModule as BenjiDataModule
from .decoder import Decoder as Decoder
from .decoder import load as load
from .module import BenjiModule as BenjiModule
from .network import Benji as Benji
from .reconstruction import ReconstructionModule as ReconstructionModule
