"""Building an ONNX graph, for the fields' `to_onnx`."""
