"""One reader for each kind of input. All tables are read through `tabular`."""
