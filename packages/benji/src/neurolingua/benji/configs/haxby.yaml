# One sample per block of 22.5 s, leaving one run out.
data:
  reader: haxby
  split: stimulus
  folds: 12
  fmri_window: 22.5
  preprocessing:
    lag: 0
