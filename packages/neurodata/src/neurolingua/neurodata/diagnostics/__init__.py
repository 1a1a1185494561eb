"""Finding what is wrong with data: ``inspect``, crosstalk and misaligned stimuli."""
