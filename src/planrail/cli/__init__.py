"""The command line: a thin host of the runtime."""
