from pathlib import Path

from planrail.evaluation.case_file import read_cases


def test_no_case_in_a_folder_is_passed_over_for_the_letter_case_of_its_ending():
    for name in ("a.yaml", "b.YAML", "c.Yml"):
        Path(name).write_text("goal: g\ntools: []\n")
    assert len(read_cases(".")) == 3
