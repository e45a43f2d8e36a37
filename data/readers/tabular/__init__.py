"""Tables of every format. `tables` opens them, and `columns` chooses what to read."""
