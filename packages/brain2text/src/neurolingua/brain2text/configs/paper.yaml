# The best recipe of Zhang, Lévy et al. (2026): word vectors are aligned from epoch 150, and
# then each subject's adapter is trained behind the frozen encoder, and all are averaged.
# The paper ran it on 8 GPUs, which makes 1,024 sentences a step.
# It departs from the publication in these ways. Padding is masked, or a text would depend on its
# batch. A segment's tail is always 0.45 s, so that decode agrees with test. Scaling leaves the test
# sentences out. Sensor positions come from the recording, and bad channels are zeros. The
# downsampling filter starts as a low-pass. Word vectors are scaled to an embedding's length. The
# n-gram learns from your text, not WikiText-103. The paper's output is the column llm.
model:
  encoder:
    virtual_channels: 270  # the default input layer needs no positions, and less data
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
  timing_weight: 0.0  # the default uses times, as CTC alone starts slowly
  optimizer: adamw  # the default, Muon, needs fewer steps
  lr: 0.0008
  warmup: 500
  weight_decay: 0.001
  average_decay: 0.0
  shared_rate: 1.0
data:
  splicing: 0.0  # the default splices, so that sentences cannot be memorised
  rest: 0.0  # the default adds rest, to keep the output silent between sentences
  batch_size: 64
  semantic_model: FacebookAI/roberta-large
  preprocessing:
    clean: false
trainer:
  max_epochs: 225
  accumulate_grad_batches: 2
