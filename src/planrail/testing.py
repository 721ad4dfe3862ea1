"""Stand-ins for a model, for tests of your own agents."""

from planrail.models.scripted import RecordedModel, ScriptedModel

__all__ = ["RecordedModel", "ScriptedModel"]
