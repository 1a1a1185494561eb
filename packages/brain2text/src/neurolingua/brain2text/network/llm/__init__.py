"""The language model that reads the encoder's output, as in Brain2Qwerty v2."""
