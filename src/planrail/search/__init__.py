"""Search and reasoning over a small problem interface, and models of the world to search in."""

from planrail.search.dry_run import DryRun
from planrail.search.estimates import most_calls
from planrail.search.explorer import Problem
from planrail.search.mcts import lats
from planrail.search.reasoning import Reasoned, reason
from planrail.search.saycan import say_can
from planrail.search.simulation import Guess, Prediction, live
from planrail.search.thoughts_graph import graph_of_thoughts
from planrail.search.thoughts_tree import beam, depth_first
from planrail.search.tool import reasoning_tool
from planrail.search.tree import Found

__all__ = [
    "DryRun",
    "Found",
    "Guess",
    "Prediction",
    "Problem",
    "Reasoned",
    "beam",
    "depth_first",
    "graph_of_thoughts",
    "lats",
    "live",
    "most_calls",
    "reason",
    "reasoning_tool",
    "say_can",
]
