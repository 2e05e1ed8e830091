"""Consortium signals: what all members together know of a merchant, without who saw it."""
