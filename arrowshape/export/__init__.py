"""A pipeline as an ONNX graph, made from the actions and ops that its steps lower to."""
