"""The task board, and plans that run it."""
