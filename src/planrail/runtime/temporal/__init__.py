"""What Planrail asks of Temporal: dispatch, failure detection, timers and wake-ups. It is given ids, never values."""
