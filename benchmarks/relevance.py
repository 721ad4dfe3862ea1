"""How often a prompt keeps every tool that a request needs, when all of BFCL's tools are in one catalog.

python benchmarks/relevance.py FOLDER
"""

import sys
from pathlib import Path

from planrail import PlannerContext
from planrail.evaluation import bfcl
from planrail.planners.llm.tool_retrieval import relevant_tools


def main(folder: Path) -> None:
    cases = list(bfcl.cases(folder))
    specs = tuple({tool.name: tool.spec for case in cases for tool in case.environment()}.values())
    needs = [(case.goal, {step["tool"] for step in case.reference["steps"]}) for case in cases]
    needs = [(goal, tools) for goal, tools in needs if tools]
    for most in (10, 40):
        kept = sum(
            tools <= {spec.name for spec in relevant_tools(PlannerContext(goal=goal, tools=specs), most)}
            for goal, tools in needs
        )
        print(f"max_tools {most} of {len(specs)}: every needed tool is shown for {kept} of {len(needs)} requests")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
