"""Train the other LLM variants behind a run's encoder, and print the table of all decoders."""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd

from neurolingua.brain2text.decoding.decoder import tuned_decoder
from neurolingua.brain2text.evaluation.scoring import sentence_scores
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.system import Brain2TextSystem
from neurolingua.brain2text.training.llm.stages import train_llm_stages, with_soup
from neurolingua.common.cli.options import parse
from neurolingua.common.storage.checkpoints import Checkpoint, read_checkpoint
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.neurodata.io.tables import write_table
from neurolingua.neurodata.recordings.windows import evenly_spaced

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path, help="a tuned run, with one joint adapter or no LLM")
parser.add_argument("out", type=Path, help="where the variants train; it can be resumed")
parser.add_argument("--sentences", type=int, help="compare on this many, evenly spaced")
args = parser.parse_args()

options = parse(Brain2TextSystem(), "fit", [f"--config={args.run}/config.yaml", "--out=unused"])
module, data = options.build(None)
data.setup()
checkpoint = read_checkpoint(args.run, "brain2text")
decoder = tuned_decoder(checkpoint)
examples = evenly_spaced(data.examples("test"), args.sentences)
table = pd.DataFrame(
    {"reference": example.text, **decoded.alternatives, "prediction": decoded.text}
    for example, decoded in zip(examples, decoder.apply(examples, decoder.tuned), strict=True)
)


def report(names: list[str]) -> None:
    """Print the mean CER and WER of these columns."""
    scores = {name: sentence_scores(table, name)[["cer", "wer"]].mean() for name in names}
    print(pd.DataFrame(scores).T.round(3).to_string(), flush=True)


def train(name: str, **changes: object) -> Checkpoint:
    """Train an LLM that differs from the run's by ``changes``, from the run's earlier stages."""
    settings = replace(module.llm, align_epochs=0, align_from=0, text_sentences=0, **changes)
    reader = LlmDecoder(settings, decoder.network.width, decoder.alphabet)
    reader.words.load_state_dict(checkpoint["reader"]["words"])
    if (practised := args.run / "stages" / "text").exists():
        reader.llm.load_adapter(read_checkpoint(practised, "brain2text")["learned"])
    return train_llm_stages(reader, decoder, data, options.stages(RunFolder(args.out / name)))


def generate(saved: Checkpoint) -> list[str]:
    """Return the LLM's first choice for each compared sentence."""
    reader = LlmDecoder.from_checkpoint(saved, decoder.alphabet)

    def first_beams(encoded: Encoded) -> list[str]:
        context = reader.attend(encoded)
        beams = reader.llm.propose(context, reader.settings.beams)
        return [decoder.alphabet.normalise(texts[0]) for texts in beams]

    return decoder.apply(examples, first_beams)


report(list(table)[1:])
if checkpoint["reader"]:
    table["text_only"] = generate(train("text-only", neuro_tokens=False))
    report(["text_only"])
    soup = train("soup", adapters="soup")
    folders = sorted(args.out.glob("soup/stages/adapter-*"))
    adapters = [read_checkpoint(folder, "brain2text")["learned"] for folder in folders]
    for average in ("products", "factors"):
        table[f"soup_{average}"] = generate(with_soup(soup, adapters, average))
        report([f"soup_{average}"])
    write_table(args.out / "predictions.csv", table)
