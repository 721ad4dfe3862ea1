"""The plan document and the small languages in it: references, conditions and facts."""
