# The scaling curve and the sensor ablation on simulated typists, at a size for one CPU core.
package: brain2text
seeds: [0, 1]
scores: [test/cer/greedy, test/cer]
settings:
  config: demo
  data.simulation: {n_subjects: 3, n_sentences: 200, sfreq: 50, snr: 0.3}
  model.search.width: 10
  model.search.language_model: null
  # Every row takes as many steps, however little data it has.
  trainer: {max_epochs: -1, max_steps: 400, val_check_interval: 100, check_val_every_n_epoch: null}
vary:
  amount: [0.02, 0.05, 0.2]
  sensors: [0.125, 0.25, 0.5]
rows:
  default: {}
  amount-$amount: {data.subset.amount: $amount}
  sensors-$sensors: {data.subset.sensors: $sensors}
small:
  seeds: [0]
  vary: {amount: [0.5], sensors: [0.5]}
  settings:
    data.simulation: {n_subjects: 2, n_sentences: 30}
    model.search.weight: 0.5
    trainer: {max_steps: 4, val_check_interval: 4}
