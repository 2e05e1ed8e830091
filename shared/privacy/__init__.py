"""Differential privacy as both ends see it: what each release costs, and how much noise that takes."""
