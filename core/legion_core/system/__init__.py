"""Processes, memory and the sandbox."""
