"""Worktrees, merge requests, the queue, landing and publishing."""
