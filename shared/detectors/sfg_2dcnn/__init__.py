"""SFG-2DCNN: one image of a firm's year, read by a convolutional network."""
