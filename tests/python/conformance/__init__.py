"""The conformance suite: PyTorch's own samples of each op are exported, compiled, run and compared."""
