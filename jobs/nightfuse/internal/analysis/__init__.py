"""Questions about a ranking: whether fusion helps, with which settings, why a hit is where it is, what changed."""
