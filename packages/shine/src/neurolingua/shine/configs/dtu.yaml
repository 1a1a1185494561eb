# All listeners heard the same 50 s: train on 0-32 s, validate on 32-40 s, test on 40-50 s.
data:
  reader: dtu
  split: span
  val_fraction: 0.16
  test_fraction: 0.2
  window: 2.0
  preprocessing:
    highpass: null  # the files are filtered already
