"""What a shell sees of the project and the machine, and what it may change."""
