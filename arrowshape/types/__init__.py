"""The spec of a row, and the extension types that carry it in Arrow and Polars."""
