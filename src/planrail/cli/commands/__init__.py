"""One module for each command. It has `add_options` and `handle`, or else a table of `ACTIONS`."""
