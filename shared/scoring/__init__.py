"""Putting a trained model to work on new rows, from a frame, a file or a request."""
