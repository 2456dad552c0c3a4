"""The strided copy, which does every move and conversion of fixed sizes."""
