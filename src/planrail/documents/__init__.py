"""Reading the JSON and YAML files that people write."""
