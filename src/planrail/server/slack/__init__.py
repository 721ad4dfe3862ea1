"""Approvals in Slack. Only a service that is configured for it imports this package's modules, and Slack's SDK."""
