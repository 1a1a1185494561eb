"""The stages that train the language model behind a frozen encoder."""
