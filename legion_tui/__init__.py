"""The `legion` command and its screens: clients of the engine, with no state of their own."""

__version__ = "0.1.0"
