# After paper: its smaller recipe, in which one adapter trains along with the encoder.
model:
  llm:
    name: Qwen/Qwen3-0.6B
    rank: 2
    targets: q_proj,k_proj,v_proj,o_proj
    align_from: 150
    read_from: 225
    align_epochs: 0
    epochs: 0
data:
  splicing: 0.0
trainer:
  max_epochs: 275
