"""The recording, with its signal, channels and events."""
