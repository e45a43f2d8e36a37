"""One way into every table, and the one place where its columns are chosen."""
