"""What a command has to say, as text for a terminal, as JSON, or as one self-contained page."""

from covey.report.summary import Picture, Section, Summary

__all__ = ["Picture", "Section", "Summary"]
