# The networks of stage 1; validation already chooses the linear paths' settings in every fit.
package: benji
trials: 50
settings: {model: {linear_path: false, generator_epochs: 0}}
rows:
  default: {}
space:
  model.lr: {low: 0.0003, high: 0.01, log: true}
  model.dropout: {low: 0.0, high: 0.6}
  model.cross_modal_weight: {low: 0.0, high: 1.0}
  model.width: [32, 64, 128]
small:
  trials: 2
  settings: {config: [demo, experiments/grids/small/benji.yaml]}
