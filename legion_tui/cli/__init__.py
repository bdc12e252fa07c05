"""The command line. It imports no Textual until it opens the app."""
