"""Worktrees, contracts, phases, verification and merge requests."""
