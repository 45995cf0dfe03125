"""Runs the code blocks of a docs page, as a user would."""

import os
import re
import subprocess
from pathlib import Path

from tests.flare.live import BIN_DIRECTORY

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def read_code_blocks(page, heading="", language="sh"):
    text = (DOCS_DIRECTORY / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks, f"{page} has no {language} block under {heading}"
    return blocks


class UserShell:
    """One user's working directory, with `fedasr` on the PATH."""

    def __init__(self, directory, **variables):
        directory.mkdir()
        self.directory = directory
        variables["PATH"] = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
        self._options = {"cwd": directory, "env": os.environ | variables, "text": True}

    def run_script(self, script, stdin="", interpreter=("bash", "-ec")):
        """Return the stdout of `script`, which must succeed."""
        result = subprocess.run([*interpreter, script], input=stdin, capture_output=True, **self._options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start_daemon(self, script):
        """Run `script`, whose last line does not exit. Return that line's process and log file."""
        *setup_lines, command = script.splitlines()
        self.run_script("\n".join(setup_lines))
        with (log_path := self.directory / "start.log").open("w") as log:
            process = subprocess.Popen(
                ["bash", "-c", f"exec {command}"], stdout=log, stderr=log, **self._options
            )
        return process, log_path
