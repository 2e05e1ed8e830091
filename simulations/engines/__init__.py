"""Ways to carry messages between a simulated coordinator and its banks."""
