"""The building blocks that tasks share."""
