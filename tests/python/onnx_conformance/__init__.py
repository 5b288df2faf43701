"""ONNX's own node tests as a conformance suite. `make onnx-conformance` runs it and writes docs/onnx-ops.md."""
