"""The file, search, shell and web tools."""
