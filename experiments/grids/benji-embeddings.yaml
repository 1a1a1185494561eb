# The words' vectors: GloVe's, as in BENJI's write-up, or a text encoder's, as in its code.
# A word without a vector is left out, so the rows' vocabularies may differ a little.
package: benji
seeds: [0, 1, 2]
scores: [test/rank_accuracy, test/top1, test/rank_accuracy/words]
settings: {config: all, data.unseen_words: 0.2}
vary: {size: [300d, 100d, 50d]}
rows:
  glove-$size: {data.vectors: glove.6B.$size}
  bert: {data.text_encoder: google-bert/bert-base-uncased}
  minilm: {data.text_encoder: sentence-transformers/all-MiniLM-L6-v2}
  gpt2: {data.text_encoder: openai-community/gpt2}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/benji.yaml], data.datasets: null}
  rows:
    vectors: {}
    encoder: {data.text_encoder: $tiny}
