"""Renders a self-contained HTML page from a package's Jinja templates, with all values escaped."""

import base64
import hashlib
import re
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from fl_app.rendering.number_formats import FILTERS


@cache
def get_environment(package: str) -> Environment:
    """Return the environment that searches the templates/ directory of `package`, then the shared one."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("fl_app.rendering")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= FILTERS
    return environment


def render_page(package: str, name: str, *, css: str = "", js: str = "", **values: Any) -> str:
    """Render the template `name`. The templates `css` and `js` are inlined, and the CSP allows only them."""
    get_template = get_environment(package).get_template
    style, script = (
        "".join(f"\n{get_template(asset).render()}\n" for asset in assets if asset)
        for assets in (("page.css", css), (js,))
    )
    html = get_template(name).render(
        style=style,
        style_hash=_hash_for_csp(style),
        script=script,
        script_hash=_hash_for_csp(script),
        **values,
    )
    # One line per table row, so that a line number from `fedasr verify` identifies a row.
    return re.sub(r"\n *(?=<t[dh][ >]|</tr>)", "", html) + "\n"


def _hash_for_csp(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
