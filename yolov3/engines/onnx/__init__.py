"""The onnx engine, and the export of ONNX files."""
