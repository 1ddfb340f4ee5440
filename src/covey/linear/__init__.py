"""Least squares."""

from covey.linear._regression import LinearRegression

__all__ = ["LinearRegression"]
