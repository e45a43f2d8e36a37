"""Models on disk: run folders, vector files, Hugging Face checkpoints and StableHLO."""
