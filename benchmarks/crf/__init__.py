"""Conditional random fields beside python-crfsuite."""
