"""For training a planner's model with a trainer of your own."""

from planrail.learning.rewards import Reward, reward

__all__ = ["Reward", "reward"]
