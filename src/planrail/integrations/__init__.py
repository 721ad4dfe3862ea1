"""Planrail under an agent on another framework. Each module here needs its framework's extra."""
