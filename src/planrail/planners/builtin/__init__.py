"""The planners that can be chosen by name, and the helpers that each has to itself."""
