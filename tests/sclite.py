"""NIST's scoring tool, as an oracle."""

import re
import shutil
import subprocess

import pytest

from fl_app.scoring.error_counts import ErrorCounts

needs_sclite = pytest.mark.skipif(
    not shutil.which("sctk"), reason="NIST sclite is absent (Debian package sctk)"
)


def run_sclite(directory, references, hypotheses, *options):
    for name, texts in (("ref", references), ("hyp", hypotheses)):
        (directory / name).write_text("".join(f"{text} (s_{index:06})\n" for index, text in enumerate(texts)))
    command = "sctk sclite -r ref trn -h hyp trn -i spu_id -o pra stdout"
    report = subprocess.run(
        [*command.split(), *options], cwd=directory, capture_output=True, text=True, check=True
    ).stdout
    scores = (map(int, line) for line in re.findall(r"\(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)", report))
    return [
        ErrorCounts(correct + substituted + deleted, substituted, deleted, inserted)
        for correct, substituted, deleted, inserted in scores
    ]
