"""Verbs that declare shapes, and that move values without changing any."""
