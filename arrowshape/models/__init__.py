"""One reader and runner for each model format. Runtimes are imported on use."""
