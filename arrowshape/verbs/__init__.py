"""A file for each family of verbs. `declaring.py` says what a verb is."""
