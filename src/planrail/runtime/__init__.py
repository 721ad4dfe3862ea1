"""The async shell: it carries out the core's commands and feeds back what happened."""
