"""Which hosts a workspace may reach, with which logins, and the gate that it reaches them through."""
