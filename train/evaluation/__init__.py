"""Scoring a trained model on test data."""
