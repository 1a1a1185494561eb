# The adapter, behind one frozen encoder (after Figure 5), by its validation loss.
package: brain2text
trials: 50
stage: adapter
rows:
  encoder: {}
  adapter: {from: encoder, config: llm, trainer.max_epochs: 0}
space:
  model.llm.lr: {low: 0.0001, high: 0.003, log: true}
  model.llm.modality_dropout: {low: 0.0, high: 0.3}
  model.llm.rank: [2, 8, 32, 128]
  model.llm.batch_size: [4, 8, 16]
small:
  trials: 2
  settings: {config: [demo, experiments/grids/small/brain2text.yaml]}
  rows:
    encoder: {}
    adapter: {from: encoder, model.llm.name: $tiny, trainer.max_epochs: 0}
