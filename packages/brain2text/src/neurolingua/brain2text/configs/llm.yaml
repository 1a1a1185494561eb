# Adds the LLM stage, behind the frozen encoder.
model:
  llm:
    name: Qwen/Qwen3-0.6B
    text_sentences: 20000
