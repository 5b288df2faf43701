"""The parts of `from_pretrained` that need PyTorch and transformers."""

from hexcast._errors import Error

try:
    import torch  # noqa: F401
    import transformers  # noqa: F401
except ImportError as _error:
    raise Error(f"from_pretrained needs `pip install torch transformers`: {_error}", "unsupported") from None
