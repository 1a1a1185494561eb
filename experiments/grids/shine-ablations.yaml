# The paper's Table 3, and the three further variants in its code.
# Add a data set: --config sparrkulee, pkueeg, libribrain or smn4lang, and its --data.source.
package: shine
seeds: [0, 1, 2]
scores: [test/envelope_r_pooled, test/mel_r_pooled, test/envelope_r]
settings: {config: paper, data.split: shine-paper, data.allow_shared_stimuli: true}
rows:
  shine: {}
  single-projection: {model.ablations: [single_projection]}
  no-gate: {model.ablations: [no_gate]}
  no-hierarchy: {model.ablations: [no_hierarchy]}
  no-context: {model.ablations: [no_context, guidance]}
  fixed-fusion: {model.ablations: [fixed_fusion, guidance]}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/shine.yaml], data.simulation.n_subjects: 4}
