#!/usr/bin/env bash
# BENJI's figures on real fMRI. Usage: experiments/benji/real.sh DATA_FOLDER OUT_FOLDER
# DATA_FOLDER holds pereira/, haxby/ and glove/.
set -euo pipefail
data=$1 out=$2
pereira=(--data.source "$data/pereira" --data.vectors "$data/glove/pereira-180.300d.txt")
haxby=(--data.source "$data/haxby" --data.vectors "$data/glove/common-3091.50d.txt")

fit() {
    local name=$1 start=$SECONDS
    shift
    benji fit "$@" --out "$out/$name"
    echo "$name took $((SECONDS - start)) s"
}

fit pereira --config pereira "${pereira[@]}"
encoders=(--config pereira --config encoders --data.source "$data/pereira" --model.generator_epochs 0)
fit pereira-encoders "${encoders[@]}"
fit pereira-all "${encoders[@]}" --data.vectors+ "$data/glove/pereira-180.300d.txt"
fit haxby --config haxby "${haxby[@]}"
python -m experiments.benji.borrowing "$data"
python -m experiments.benji.estimator "$data"
python -m experiments.benji.few_words "$data"
