"""`fedasr example`: copy example files out of the package data."""

import shutil
from pathlib import Path
from typing import Annotated

from fl_app.cli.parameters import check_new_file, declare_argument, declare_option
from fl_app.common.files import atomic_write, get_package_data_path
from fl_app.errors import UserError

_ROOT = get_package_data_path("")
_PATTERNS = ["provisioning/project.yml", "jobs/*.yaml", "server/*.service", "client/*.service"]
_PATTERNS += ["demo/keywords.txt", "demo/corpora"]
_EXAMPLES = {path.name: path for pattern in _PATTERNS for path in sorted(_ROOT.glob(pattern))}


def copy_examples(
    names: Annotated[list[str], declare_argument("NAME", f"One of {', '.join(_EXAMPLES)}.")],
    output_directory: Annotated[Path, declare_option("--out DIR", "Directory to copy into.")] = Path(),
) -> None:
    """Copy an example project file, job, systemd unit or corpus."""
    for name in names:
        if name not in _EXAMPLES:
            raise UserError(f"NAME: expected one of {', '.join(_EXAMPLES)}; found {name!r}.")
        check_new_file(output_directory / name)
    for name in dict.fromkeys(names):
        with atomic_write(output_directory / name) as temporary_path:
            copy = shutil.copytree if _EXAMPLES[name].is_dir() else shutil.copyfile
            copy(_EXAMPLES[name], temporary_path)
        print(f"Wrote {output_directory / name}")
