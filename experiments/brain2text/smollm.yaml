# An LLM stage that two CPU cores can train, behind the frozen encoder of fit --from RUN.
model:
  llm:
    name: HuggingFaceTB/SmolLM2-135M
    max_sentences: 288
    epochs: 1
    batch_size: 4
trainer:
  max_epochs: 0
