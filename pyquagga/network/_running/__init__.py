"""Fitting, predicting and scoring."""
