#!/usr/bin/env bash
# The DTU figures in docs/benchmarks.md. Usage: experiments/dtu.sh DTU_FOLDER OUT_FOLDER
set -euo pipefail
source=$1 out=$2

fit() {
    local name=$1 start=$SECONDS
    shift
    shine fit "$@" --data.source "$source" --out "$out/$name"
    echo "$name took $((SECONDS - start)) s"
}

for seed in 0 1 2; do
    fit "seed-$seed" --config dtu --seed_everything "$seed"
done
fit new-listeners --config dtu --data.test_subjects 10,11,12
fit paper --config paper --config dtu --data.window 5 --trainer.max_epochs 6
