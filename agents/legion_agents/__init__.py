"""Bundled role cards, prompts and skills, as data."""
