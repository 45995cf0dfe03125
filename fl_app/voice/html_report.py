"""Renders the HTML reports of a validation and of a comparison."""

from typing import Any

from fl_app.rendering.html import render_page
from fl_app.voice import messages
from fl_app.voice.system import CONDITIONS


def render_voice_report(template: str, **values: Any) -> str:
    """Render `template` of this package with `values`."""
    return render_page(
        "fl_app.voice", template, css="voice.css", messages=messages, CONDITIONS=CONDITIONS, **values
    )
