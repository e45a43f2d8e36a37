"""Trained networks that take text or images and give results: a class for each job."""
