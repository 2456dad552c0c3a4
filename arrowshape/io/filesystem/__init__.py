"""Places on a disk or in an object store, and how to write to them safely."""
