"""A file for each model format. Each runtime is imported on use."""
