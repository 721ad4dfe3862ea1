"""What a suite for `planrail eval` is written with."""

from planrail.evaluation.case import Case, Fault, Trial

__all__ = ["Case", "Fault", "Trial"]
