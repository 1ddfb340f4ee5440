"""Saving models to files that hold data and nothing else."""

from covey.saving._archive import FORMAT_VERSION, load, save

__all__ = ["FORMAT_VERSION", "load", "save"]
