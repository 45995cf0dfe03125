"""Transcription of recordings of any length. docs/analyst.md documents the names exported here."""

from fl_app.lm.beam_search import BeamSettings
from fl_app.recognition.factory import Options, open_recogniser
from fl_app.recognition.transcripts import Transcript, get_exit_status, transcribe

__all__ = ["BeamSettings", "Options", "Transcript", "get_exit_status", "open_recogniser", "transcribe"]
