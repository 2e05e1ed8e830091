"""What leaves an institution: declared arrays that only make sense summed."""
