"""Verbs for images."""
