"""Where an agent's work runs."""
