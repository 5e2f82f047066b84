"""The command that learns a network from a table."""
