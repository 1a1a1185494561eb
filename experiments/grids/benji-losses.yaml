# Each of BENJI's auxiliary losses left out. They act on the networks, so the linear paths are off.
package: benji
seeds: [0, 1, 2]
settings: {config: all, model.linear_path: false}
rows:
  all-losses: {}
  no-cross-modal: {model.cross_modal_weight: 0}
  no-adversary: {model.adversarial_weight: 0}
  contrastive-alone: {model.cross_modal_weight: 0, model.adversarial_weight: 0}
  no-bands: {model.band_weight: 0}
  no-smoothness: {model.smoothness_weight: 0}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/benji.yaml], data.datasets: null}
