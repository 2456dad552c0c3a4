"""Arrow buffers as NumPy arrays. Only this package knows about bit and value offsets."""
