"""BERT and its kin, trained and ready for text: sentence vectors, masked words, classes and answers."""
