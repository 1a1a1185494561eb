# The paper's Table 2, by its recipe and its split, and then our default on the same split.
# Add a data set: --config sparrkulee, pkueeg, libribrain or smn4lang, and its --data.source.
package: shine
seeds: [0, 1, 2]
scores: [test/envelope_r_pooled, test/mel_r_pooled, test/envelope_r]
settings: {data.split: shine-paper, data.allow_shared_stimuli: true}
vary:
  baseline: [brainmagick, vlaai, happyquokka, convconcatnet, awavenet, cnn-lstm, dilatedconv]
rows:
  shine: {config: paper}
  $baseline: {config: paper, model.network: $baseline}
  ssm2mel: {config: paper, model.network: ssm2mel, data.batch_size: 4, model.lr: 0.0005}
  dmf2mel: {config: paper, model.network: dmf2mel, data.batch_size: 4}
  default: {}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/shine.yaml], data.simulation.n_subjects: 4}
