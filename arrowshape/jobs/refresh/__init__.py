"""`refresh`: keep a table's features current, row by row."""
