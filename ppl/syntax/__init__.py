"""Text to plain records and back: the grammars of queries and graphs, and the network file formats."""
