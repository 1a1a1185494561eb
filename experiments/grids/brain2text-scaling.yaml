# The encoder's error over the amount of training data (Figure 1F), and its slope per decade.
package: brain2text
seeds: [0, 1, 2]
scores: [test/cer/greedy, test/cer]
settings: {config: [paper, spanishbcbl-meg], model.llm.name: null, patience: 50}
vary: {amount: [1, 0.7, 0.5, 0.2, 0.1]}
rows:
  amount-$amount: {data.subset.amount: $amount}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/brain2text.yaml], data.simulation.n_sentences: 30}
