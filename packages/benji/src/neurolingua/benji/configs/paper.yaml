# The recipe of BENJI's write-up, with the sizes and rates of its published code.
# It still departs from them where they would leak or mislead. Runs, stories or words are held out
# with gaps, as neighbouring words share samples. Scaling is learnt from training trials alone. A
# word without a vector is left out, not hashed. An encoder's own tokens are averaged, as [CLS]
# makes single words look alike. Stage 2 never sees the trial that it predicts. Each modality has
# its own adversary, since a single one would learn the modality. Cosines are calibrated, and there
# is no ICA. The write-up's scores name no split, so they cannot be repeated.
patience: null
model:
  width: 512  # the default is smaller, as a subject often has only hundreds of trials
  n_components: 1000
  hidden: [2048, 1024]
  dropout: 0.3
  subject_layers: false  # the default has them, as sensors and voxels differ by person
  linear_path: false  # on real fMRI the network alone loses to ridge
  lr: 0.0003
  weight_decay: 0.0001
  warmup_epochs: 5
  average_decay: 0.0  # the default's average steadies the choice among epochs
  generator_epochs: 30
  generator_lr: 0.0001
  band_loss: power
data:
  tmax: 0.6  # the default holds the whole N400, also of a spoken word
  fmri_window: 2.0  # the default is longer, as the response outlasts a volume
  preprocessing:
    lag: 4
    clean: false
trainer:
  max_epochs: 50
