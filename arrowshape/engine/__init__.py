"""Lower steps, fuse their work, and run it. The engine names no verb, and a model is an op."""
