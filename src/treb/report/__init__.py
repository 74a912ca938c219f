"""One HTML page on a table's blanks, their fills, and how far to trust them.

`page.py` gathers the figures from the other modules, and the templates hold the text.
"""

from treb.report.page import Report, evaluation_report, render, suspects_report
from treb.report.subject import Subject

__all__ = ["Report", "Subject", "evaluation_report", "render", "suspects_report"]
