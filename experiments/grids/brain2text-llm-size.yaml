# The size of the LLM (Figure 4E), with a joint adapter of rank 2 or a soup of rank 128.
package: brain2text
scores: [test/wer/llm, test/wer]
settings:
  config: [paper, spanishbcbl-meg]
  model.llm.targets: q_proj,k_proj,v_proj,o_proj
vary: {size: [0.6B, 1.7B, 4B]}
rows:
  joint-$size: {config: end-to-end, model.llm.name: Qwen/Qwen3-$size}
  soup-$size: {model.llm.name: Qwen/Qwen3-$size}
  joint-4B-all-projections: {config: end-to-end, model.llm: {name: Qwen/Qwen3-4B, targets: all-linear}}
  soup-4B-all-projections: {model.llm.targets: all-linear}
small:
  vary: {size: [tiny]}
  settings: {config: [demo, experiments/grids/small/brain2text.yaml], model.llm.name: $tiny}
