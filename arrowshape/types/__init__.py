"""The spec, its Arrow and Polars types, and the encodings that other tools write."""
