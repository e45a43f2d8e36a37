"""Checkpoints in the format of Hugging Face, in and out. Neither torch nor transformers is needed."""
