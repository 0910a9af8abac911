"""What every block stands on, and the blocks that hold others or their parameters."""
