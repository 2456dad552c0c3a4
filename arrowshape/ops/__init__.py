"""What a plan does to batches: the strided copy, NumPy functions, decoding and models."""
