# Brain2Qwerty's decoders (Figures 3 and S4). Every run also scores greedy CTC and the n-gram.
package: brain2text
seeds: [0, 1, 2]
scores: [test/wer, test/cer/greedy, test/wer/greedy, test/cer/ngram, test/wer/ngram, test/cer/llm, test/wer/llm]
settings: {config: [paper, spanishbcbl-meg]}
rows:
  4B-soup: {}
  0.6B: {config: end-to-end}
  0.6B-text-only: {config: end-to-end, model.llm: {neuro_tokens: false, align_from: null}}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/brain2text.yaml], model.llm.name: $tiny}
