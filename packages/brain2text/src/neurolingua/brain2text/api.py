"""``brain2text.fit``."""

from functools import partial

from neurolingua.common.cli import api

fit = partial(api.fit, "brain2text")
fit.__doc__ = api.fit.__doc__
