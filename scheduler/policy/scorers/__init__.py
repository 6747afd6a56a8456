"""How the nodes that fit are ranked: by each scorer in turn, and then by a strategy."""
