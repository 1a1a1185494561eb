# The best recipe of Zhang, Lévy et al. (2026): word vectors are aligned from epoch 150, and
# then each subject's adapter is trained behind the frozen encoder, and all are averaged.
# The paper ran it on 8 GPUs, which makes 1,024 sentences a step.
model:
  encoder:
    virtual_channels: 270
    projection: 512
    conv_width: 1500
    width: 1024
    n_layers: 4
    dropout: 0.3
    attention_dropout: 0.3
    conv_dropout: 0.5
    input_dropout: 0.2
  augmentation:  # the masks are those that the authors' code applies
    offset: 0.3
    stretch: 0.2
    time_mask: 4.0
    channel_mask: 0.1634
    shared_masks: true
    generic: 0.0
  search:
    language_model: null
    lexicon: false
    order: 6
    width: 50
    max_labels: 5
    weight: 0.8686  # 2 per decimal logarithm
    bonus: 0.0
  llm:
    name: Qwen/Qwen3-4B
    rank: 128
    targets: q_proj,k_proj,v_proj,o_proj,gate_proj,up_proj,down_proj
    align_from: 150
    align_epochs: 0
    epochs: 30
    adapters: soup
    average: factors
    match_errors: false
    lr: 0.0008
    batch_size: 64
    beams: 16
  early_weight: 0.7
  timing_weight: 0.0
  optimizer: adamw
  lr: 0.0008
  warmup: 500
  weight_decay: 0.001
  average_decay: 0.0
  shared_rate: 1.0
data:
  splicing: 0.0
  rest: 0.0
  batch_size: 64
  semantic_model: FacebookAI/roberta-large
  preprocessing:
    clean: false
trainer:
  max_epochs: 225
  accumulate_grad_batches: 2
