"""What the user has installed: finding it, giving it to a workspace, and installing it again."""
