"""Models: a reader for each format, and how rows go in and come out. Runtimes are imported on use."""
