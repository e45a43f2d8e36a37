"""Scores from predictions and references."""
