"""Checks the set-up, and says how to fix it."""
