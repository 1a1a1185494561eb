# For streams: filters, scaling and an encoder that read under 0.4 s ahead. Name it after any other.
model:
  encoder:
    kind: causal
data:
  rest: 0.5
