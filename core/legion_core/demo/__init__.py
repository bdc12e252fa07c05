"""A scripted model, and the small project that it works on."""
