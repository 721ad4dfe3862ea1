"""Seeded histories of conversations: several processes and callers on one store, held to the rules by a judge."""
