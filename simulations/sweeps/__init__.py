"""Comparing settings: many runs, each with several seeds, and what can be said from them."""
