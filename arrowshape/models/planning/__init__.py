"""Work out, before any real row, how a column fits a model and what comes out."""
