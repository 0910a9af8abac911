"""GradientBlock: the path from x to y, a rule for each block on it, and the blocks that the rules wire."""
