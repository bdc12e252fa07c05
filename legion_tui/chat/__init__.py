"""A conversation as rows. Markdown and highlighting are slow to import, so they wait until they are needed."""
