"""Loops over NumPy buffers. Nothing here knows of Arrow, Polars or tensor types."""
