"""Model calls: one adapter for each wire API."""
