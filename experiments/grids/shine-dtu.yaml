# Every network on real EEG, each with at most three minutes of training.
# All rows but the first two are a network alone, trained by our recipe.
package: shine
seeds: [0, 1, 2]
scores: [test/envelope_r]
settings: {config: dtu, trainer.max_time: "00:00:03:00", patience: 3}
vary:
  ablation: [single_projection, no_gate, no_hierarchy, no_context, fixed_fusion]
  baseline:
    [brainmagick, vlaai, happyquokka, convconcatnet, awavenet, cnn-lstm, dilatedconv, ssm2mel, dmf2mel]
rows:
  default: {}
  paper: {config: [paper, dtu], patience: null}
  network-alone: {model.linear: false}
  $ablation: {model.linear: false, model.ablations: [$ablation]}
  $baseline: {model.linear: false, model.network: $baseline}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/shine.yaml]}
