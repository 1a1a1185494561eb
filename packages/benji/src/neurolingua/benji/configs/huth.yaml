# Whole stories are held out, since about five words fall in each volume.
data:
  reader: huth
  split: stimulus
  max_words: 250
