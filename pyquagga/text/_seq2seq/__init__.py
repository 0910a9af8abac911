"""The job that turns one sequence into another."""
