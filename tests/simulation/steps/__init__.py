"""Plans with every kind of step, and their retries, on the real runtime and store."""
