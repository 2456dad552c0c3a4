"""Image files to and from NumPy pixels. Pillow is imported on use."""
