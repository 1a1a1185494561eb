# The rank of the LoRA adapter (Figure 4D): one for all subjects, or a soup of one each.
package: brain2text
scores: [test/wer/llm, test/wer]
settings:
  config: [paper, spanishbcbl-meg]
  model.llm: {name: Qwen/Qwen3-0.6B, targets: "q_proj,k_proj,v_proj,o_proj"}
vary: {rank: [1, 2, 4, 8, 16, 32, 64, 128, 256]}
rows:
  joint-$rank: {config: end-to-end, model.llm.rank: $rank}
  soup-$rank: {model.llm.rank: $rank}
small:
  vary: {rank: [1, 4, 16]}
  settings: {config: [demo, experiments/grids/small/brain2text.yaml], model.llm.name: $tiny}
