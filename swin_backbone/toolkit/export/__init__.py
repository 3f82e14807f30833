"""ONNX files: of the backbone alone, or of a whole model from pixels to answers."""
