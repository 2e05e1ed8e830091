"""Video fusion: a risk for every second of a clip, from its frames, sound and comments."""
