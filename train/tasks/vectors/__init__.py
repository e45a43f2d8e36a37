"""Tasks that train tables of vectors."""
