"""The agent loop, its prompt and compaction."""
