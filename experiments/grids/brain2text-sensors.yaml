# Random subsets of the sensors (Table 2): 306, 230, 153 and 76 of MEG's. Each seed draws its own.
package: brain2text
seeds: [0, 1, 2, 3]
scores: [test/wer, test/cer/llm, test/wer/llm]
settings: {config: [paper, end-to-end, spanishbcbl-meg]}
vary: {share: [1, 0.75, 0.5, 0.25]}
rows:
  sensors-$share: {data.subset.sensors: $share}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/brain2text.yaml], model.llm.name: $tiny}
