"""Reading, rewriting and describing files of tensors, in bounded memory."""
