"""The shell of conversations. Each call is made by the process that asks for it, so several may work at once."""
