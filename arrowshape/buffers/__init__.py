"""Batches of rows over Arrow's buffers. Only this package knows about bit and value offsets."""
