"""Signed messages between independent sessions."""
