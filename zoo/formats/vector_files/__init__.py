"""The word-vector files of word2vec, GloVe and fastText."""
