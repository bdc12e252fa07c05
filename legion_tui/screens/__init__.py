"""Whole screens and dialogs, each imported on first use."""
