"""What a suite for `planrail eval` is written with."""

from planrail.evaluation.case import Case, Fault, Trial
from planrail.evaluation.case_file import read_cases
from planrail.evaluation.generated import generated_cases

__all__ = ["Case", "Fault", "Trial", "generated_cases", "read_cases"]
