# Many sentences or few, in equally many recordings (after Figure 1G, which compares two corpora).
package: brain2text
seeds: [0, 1, 2]
scores: [test/cer/greedy, test/cer]
settings: {config: [paper, spanishbcbl-meg], model.llm.name: null, patience: 50}
rows:
  many-sentences: {data.subset.amount: 0.5}
  few-sentences: {data.subset.stimuli: 0.5}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/brain2text.yaml]}
