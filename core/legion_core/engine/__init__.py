"""One session, wired together, and the socket that clients reach it by."""
