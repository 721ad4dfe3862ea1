"""The async shell: it executes the core's commands and feeds back what happened."""
