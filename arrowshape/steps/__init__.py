"""One frozen value for each verb. A step sees specs, never data."""
