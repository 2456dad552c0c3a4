"""Steps, their fusion into a plan, and `Pipeline`."""
