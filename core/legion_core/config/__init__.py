"""Settings, models, roles and trust, read from Pi's files."""
