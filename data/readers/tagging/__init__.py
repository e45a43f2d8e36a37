"""Text with labelled spans, such as the names in it."""
