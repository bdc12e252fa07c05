"""The project's checks, running them, and what their results are worth."""
