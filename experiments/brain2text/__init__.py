"""The experiments behind the figures for brain2text."""
