# Three text encoders side by side, in place of GloVe. They need the extra `text`, and 1.7 GB.
data:
  vectors:
    - google/flan-t5-base
    - sentence-transformers/all-mpnet-base-v2
    - HuggingFaceTB/SmolLM2-135M
