# An LLM stage that a CPU core trains in half an hour, behind the frozen encoder of fit --from RUN.
model:
  llm:
    name: HuggingFaceTB/SmolLM2-135M
    rank: 32
    text_sentences: 12000
    max_sentences: 900
    epochs: 1
    modality_dropout: 0.0
trainer:
  max_epochs: 0
