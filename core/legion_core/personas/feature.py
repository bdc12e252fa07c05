"""Personas, as the engine sees them."""

from legion_core.supervisor.feature import Feature


class Personas(Feature):
    pass
