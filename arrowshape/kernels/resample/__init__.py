"""Pillow's resampling, in fixed point."""
