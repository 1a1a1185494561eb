# Four text encoders side by side, in place of GloVe. They need the extra `text`, and 1.8 GB.
data:
  vectors:
    - google/flan-t5-base
    - sentence-transformers/all-mpnet-base-v2
    - HuggingFaceTB/SmolLM2-135M
    - sentence-transformers/all-MiniLM-L6-v2
