"""The pi backend."""

from legion_core.supervisor.feature import Feature


class PiBackend(Feature):
    pass
