"""Contracts, phases, and how a child's work is delivered."""
