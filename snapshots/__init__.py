"""Snapshot tests of the screens, and the recorded sessions that feed them."""
