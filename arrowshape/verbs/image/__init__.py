"""Verbs for pictures."""
