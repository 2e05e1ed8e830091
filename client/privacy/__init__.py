"""Differential privacy inside an institution: units, noise, clipped gradients and the ledger."""
