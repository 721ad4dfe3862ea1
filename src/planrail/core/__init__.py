"""The run as a pure state machine: observations in, events and commands out. No I/O and no clock."""
