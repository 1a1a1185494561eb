"""The alphabet, sentences, text and batches."""
