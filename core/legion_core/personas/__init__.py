"""Project personas, consults and round-tables."""
