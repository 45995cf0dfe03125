import subprocess
import sys

CODE = """
import csv
from pathlib import Path

default_limit = csv.field_size_limit()
from fl_app.common import tables
print(csv.field_size_limit() == default_limit)

lines = ["path,text", 'a.wav,"' + "word, " * default_limit + 'end"']
header = tables.find_header(Path("a.csv"), lines, {"key": ["path"], "text": ["text"]})
print([len(row.cells["text"]) == 6 * default_limit + 3 for row in tables.read_rows(lines, header)])
"""


def test_importing_keeps_the_csv_field_limit_and_long_cells_are_still_read():
    result = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("True\n[True]\n", "")
