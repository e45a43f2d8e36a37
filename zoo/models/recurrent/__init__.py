"""Recurrent translators, language models, sentence encoders and captioners."""
