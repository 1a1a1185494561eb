"""The networks and their losses, as plain ``nn.Module``s."""

from neurolingua.shine.network.shine import Network

__all__ = ["Network"]
