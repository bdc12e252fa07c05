"""Agents whose tools work on the machines of a Ray cluster."""
