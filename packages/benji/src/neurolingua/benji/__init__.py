"""BENJI: words from EEG, MEG and fMRI, and those signals from words."""

import lazy_loader

# Names load on first use, so that commands start quickly. They are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
