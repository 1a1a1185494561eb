#!/usr/bin/env bash
# The brain2text figures in docs/benchmarks.md. Usage: tables.sh DATA_FOLDER OUT_FOLDER
set -euo pipefail
data=$1 out=$2 here=$(dirname "$0")

# Train the encoder, add the LLM behind it, and compare the decoders on so many sentences.
compare() {
    local name=$1 config=$2 source=$3 sentences=$4
    brain2text fit --config "$config" --data.source "$source" --data.lm_text "$data/text" \
        --out "$out/$name"
    brain2text fit --from "$out/$name" --config "$here/smollm.yaml" --data.source "$source" \
        --out "$out/$name-llm"
    python "$here/decoders.py" "$out/$name-llm" "$out/$name-variants" --sentences "$sentences"
}

compare emg emg-uka "$data/emg-uka" 76
neurodata simulate typing --n_sentences 1500 --text "$data/text/sherlock-holmes-huge.txt" \
    --sfreq 50 --snr 0.035 --out "$out/typists"
compare typing "$here/typing.yaml" "$out/typists" 120
python "$here/abstention.py" "$out/typing"

# The causal models: from scratch, and taught by the runs above.
emg=(--data.source "$data/emg-uka" --data.lm_text "$data/text" --model.encoder.lookahead 0.36)
brain2text fit --config emg-uka --config causal "${emg[@]}" --trainer.max_epochs 20 \
    --out "$out/emg-causal"
brain2text fit --from "$out/emg" --config causal "${emg[@]}" --trainer.max_epochs 10 \
    --trainer.check_val_every_n_epoch 2 --out "$out/emg-taught"
brain2text fit --from "$out/typing" --config causal --data.source "$out/typists" \
    --trainer.max_epochs 1 --out "$out/typing-taught"
python "$here/streaming.py" "$out/typing-taught" --sfreq 50 --snr 0.035
