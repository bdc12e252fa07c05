"""A session's durable state, in SQLite."""
