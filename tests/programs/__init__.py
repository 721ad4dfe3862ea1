"""Seeded Python programs, each run by CPython and as a plan, and the fuzzing of the compiler."""
