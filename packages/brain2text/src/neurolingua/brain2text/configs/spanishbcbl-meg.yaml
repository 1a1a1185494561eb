# The public MEG recordings of people who type Spanish sentences.
data:
  reader: spanishbcbl-meg
