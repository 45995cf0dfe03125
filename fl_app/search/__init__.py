"""Keyword extraction and keyword spotting. docs/analyst.md documents the names exported here."""

from fl_app.search.keyword_extraction import make_keywords
from fl_app.search.spotting import Hit, Spotter
from fl_app.text.keyword_list import read_keywords

__all__ = ["Hit", "Spotter", "make_keywords", "read_keywords"]
