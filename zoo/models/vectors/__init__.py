"""Word, document and sentence vector models."""
