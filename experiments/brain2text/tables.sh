#!/usr/bin/env bash
# The brain2text figures in docs/benchmarks.md. Usage: tables.sh DATA_FOLDER OUT_FOLDER
set -euo pipefail
data=$1 out=$2 here=$(dirname "$0")

neurodata simulate typing --n_sentences 1500 --text "$data/text/sherlock-holmes-huge.txt" \
    --sfreq 50 --snr 0.035 --out "$out/typists"
brain2text fit --config "$here/typing.yaml" --data.source "$out/typists" \
    --data.lm_text "$data/text" --out "$out/typing"
python "$here/abstention.py" "$out/typing"

# Add the LLM behind that encoder, and compare the decoders.
brain2text fit --from "$out/typing" --config "$here/smollm.yaml" --data.source "$out/typists" \
    --out "$out/typing-llm" --skip_test
python "$here/decoders.py" "$out/typing-llm" "$out/typing-variants" --sentences 90

# The causal model, taught by the first run.
brain2text fit --from "$out/typing" --config causal --data.source "$out/typists" \
    --trainer.max_epochs 1 --out "$out/typing-taught"
python "$here/streaming.py" "$out/typing-taught" --sfreq 50 --snr 0.035
