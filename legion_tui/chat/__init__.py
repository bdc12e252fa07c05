"""A conversation as rows. Nothing here is imported until there is a message to show."""
