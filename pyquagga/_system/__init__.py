"""The operating system: files, signals, free memory, and the ranks of a launcher."""
