"""A reader for each model format, and how rows go in and come out. Runtimes load on use."""
