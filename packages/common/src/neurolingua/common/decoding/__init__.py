"""What all decoders share. It needs no Lightning."""
