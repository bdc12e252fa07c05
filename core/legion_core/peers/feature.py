"""Peers, as the engine sees them."""

from legion_core.supervisor.feature import Feature


class Peers(Feature):
    pass
