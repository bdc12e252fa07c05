"""The tree of nodes: launching, admission, inboxes, stopping and resuming."""
