"""brain2text's demo, and then its ``test`` and ``decode``, on simulated EEG."""

import itertools
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from experiments.benchmarks.timing import Command, race
from neurolingua.brain2text import Brain2TextDataModule, load
from neurolingua.brain2text.decoding.arpa import write_arpa
from neurolingua.brain2text.decoding.loading import load_ngram
from neurolingua.brain2text.system import SYSTEM
from neurolingua.common.cli import verbs
from neurolingua.common.cli.options import parse
from neurolingua.neurodata.simulators.language import sentences

ORDER = 6  # the most that flashlight-text reads
PEER = "MNE, plain encoder, flashlight-text"
# It ranks no candidates and gives no confidence.
PLAIN_DECODE = """
import mne, numpy as np, torch
from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from experiments.plain_brain2qwerty import encode
from neurolingua.brain2text import Alphabet, Architecture, AsynchronousEncoder

saved, alphabet = torch.load("{run}/model.ckpt", weights_only=True), Alphabet()
sizes, search = saved["decoder"]["encoder"], saved["writer"]["search"]
weight = saved["writer"]["search_weights"][0]["ngram"]
net = AsynchronousEncoder(**sizes | dict(shape=Architecture(**sizes["shape"]))).eval()
net.load_state_dict(dict((k[8:], v) for k, v in saved["state_dict"].items()), strict=False)
options = flashlight.LexiconFreeDecoderOptions(
    search["width"], 1 + search["max_labels"], 50, 2.303 * weight, 0, True,
    flashlight.CriterionType.CTC,
)
ngram = KenLM("{arpa}", Dictionary(["<blank>", *alphabet.letters, "|"]))
beam = flashlight.LexiconFreeDecoder(options, ngram, alphabet.space, 0, [])
with mne.use_log_level("error"):
    x = mne.io.read_raw("{file}", preload=True).filter(0.5, None).resample(50).get_data()
low, median, high = np.percentile(x, [25, 50, 75], axis=1, keepdims=True)
x, texts = torch.tensor(((x - median) / (high - low)).clip(-5, 5), dtype=torch.float32), []
for onset, duration in np.loadtxt("{table}", skiprows=1):
    with torch.no_grad():
        cut = x[None, :, round(50 * (onset - 0.4)) : round(50 * (onset + duration + 0.45))]
        frames = encode(net, cut, torch.tensor([0]))[0][0].log_softmax(1).numpy()
    best = beam.decode(frames.ctypes.data, *frames.shape)[0]
    texts.append(alphabet.collapse(np.array(best.tokens)))
"""


def race_decoding(run: Path, data: Brain2TextDataModule, n_sentences: int) -> None:
    """Decode a new recording with its segments, from loading the model to the texts."""
    file, table, arpa = (run / name for name in ("new_raw.fif", "segments.tsv", "model.arpa"))
    prompts = list(itertools.islice(sentences(np.random.default_rng(1)), n_sentences))
    raw, events = data.simulation.record(0, prompts)
    raw.save(file, overwrite=True, verbose="error")
    spans = [event[:2] for event in events if event.trial_type == "sentence"]
    np.savetxt(table, spans, delimiter="\t", header="onset\tduration", comments="")
    write_arpa(load_ngram(run), arpa)
    plain = PLAIN_DECODE.format(run=run, file=file, table=table, arpa=arpa)

    def in_python() -> None:
        load(run)(file, subject="01", segments=table)

    size = f"{n_sentences} sentences in {raw.duration / 60:.0f} min"
    command = Command("brain2text", "decode", run, file, "--subject=01", "--segments", table)
    race(f"`brain2text decode`, {size}", PEER, Command("python", "-c", plain), command, rounds=0)
    race(f"Decoding text, {size}", PEER, partial(exec, plain, {}), in_python, rounds=0)


def run() -> None:
    """Train once, and time all that uses the run."""
    with TemporaryDirectory() as name:
        out = Path(name, "run")
        options = [f"--out={out}", f"--data.cache={name}/cache", f"--model.search.order={ORDER}"]
        options += ["--model.search.language_model=null", "--model.search.lexicon=false"]
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            verbs.run("brain2text", "demo", options)
        arguments = [f"--config={out}/config.yaml", "--out=unused"]
        data = parse(SYSTEM, "fit", arguments).build(None)[1]
        data.setup()
        imports, work = Command("python", "-c", "import lightning"), "`brain2text test`, the demo"
        race(work, "Only importing Lightning", imports, Command("brain2text", "test", out), 0)
        for n_sentences in 20, 200:
            race_decoding(out, data, n_sentences)
