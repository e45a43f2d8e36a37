"""One file for each kind of input. `tables` is the way into any table, and `columns` chooses what to read of it."""
