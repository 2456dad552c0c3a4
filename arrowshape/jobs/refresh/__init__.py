"""`refresh`: keep a table of features equal to what its source and pipelines would give.

`run.py` tells the whole story, and is the place to start.
"""
