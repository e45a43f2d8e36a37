"""Writing a run folder: checkpoints, locks and uploads."""
