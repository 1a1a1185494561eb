# As the config stories, with whole stories held out.
data:
  reader: huth
  continuous: true
  split: stimulus
  max_words: 250
