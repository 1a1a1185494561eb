"""The commands that all model packages have, their options, and the steps of a fit."""
