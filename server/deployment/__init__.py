"""The coordinator of a real consortium: its folder, its SuperLink and proxy, and its runs."""
