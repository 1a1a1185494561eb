"""``shine.fit``."""

from functools import partial

from neurolingua.common.cli import api

fit = partial(api.fit, "shine")
fit.__doc__ = api.fit.__doc__
