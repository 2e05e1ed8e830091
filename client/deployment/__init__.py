"""A member of a real consortium: its folder, and the node that answers for it."""
