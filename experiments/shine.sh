#!/usr/bin/env bash
# SHINE's figures in docs/benchmarks.md, beyond the grid shine-dtu.
# Usage: experiments/shine.sh DTU_FOLDER AUDIO_FOLDER OUT_FOLDER
set -euo pipefail
dtu=$1 audio=$2 out=$3

for seed in 0 1 2; do
    shine fit --config dtu --data.source "$dtu" --seed_everything "$seed" --out "$out/seed-$seed"
done
for listeners in 1,2,3 4,5,6 7,8,9; do
    shine fit --config dtu --model.network null --data.source "$dtu" --data.test_subjects "$listeners" \
        --data.folds 5 --out "$out/linear-without-$listeners"
done
shine fit --config dtu --data.source "$dtu" --data.test_subjects 10,11,12 --data.folds 5 \
    --out "$out/new-listeners"
for listener in $(seq 12); do
    shine fit --config dtu --data.source "$dtu" --data.subjects "$listener" --out "$out/alone/$listener"
done
for snr in 0.005 0; do
    neurodata simulate listening --audio "$audio" --sensors grad --n_subjects 8 --snr "$snr" \
        --out "$out/meg-data-$snr"
    shine fit --data.source "$out/meg-data-$snr" --data.detection --data.test_fraction 0.3 \
        --out "$out/meg-$snr"
done
