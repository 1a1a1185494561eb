from .api import fit as fit
from .decoding.decoder import Decoder as Decoder
from .decoding.estimator import WordDecoder as WordDecoder
from .loading import load as load
from .network.encoders import Benji as Benji
from .training.datamodule import BenjiDataModule as BenjiDataModule
from .training.module import BenjiModule as BenjiModule
from .training.reconstruction import ReconstructionModule as ReconstructionModule
