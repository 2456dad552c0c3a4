"""Columns of every encoding, to and from `Rows`."""
