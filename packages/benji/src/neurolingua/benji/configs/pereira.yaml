# Zero-shot: a word's fold is its place among these words in the vector file, modulo 5.
data:
  reader: pereira
  split: word
  folds: 5
