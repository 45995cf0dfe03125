"""The import rules that CONTRIBUTING.md describes."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fl_app

PACKAGE_DIRECTORY = Path(fl_app.__file__).parent
# A package imports only the packages before it.
IMPORT_ORDER = [
    "common",
    "text",
    "audio",
    "scoring",
    "corpus",
    "models",
    "training",
    "lm",
    "recognition",
    "federation.protocol",
    "federation.aggregation",
    "federation.host",
    "federation.site",
    "federation.server",
    "kit",
    "flare",
    "provisioning",
    "preflight",
    "rendering",
    "report",
    "search",
    "evaluation",
    "routing",
    "voice",
    "cli",
]
SPEECH_MODULES = ["fl_app.audio", "fl_app.corpus.load", "fl_app.recognition", "torch", "transformers"]
ANALYST_PACKAGES = ["search", "evaluation", "routing", "voice"]
# Importing package -> modules that it must not import, whatever the order allows.
FORBIDDEN_IMPORTS = {
    "federation.protocol": SPEECH_MODULES,
    "federation.aggregation": SPEECH_MODULES,
    "federation.host": SPEECH_MODULES,
    "federation.server": [*SPEECH_MODULES, "fl_app.federation.site"],
    "flare.server": [*SPEECH_MODULES, "fl_app.federation.site", "fl_app.flare.site"],
    "flare.site": ["fl_app.federation.server", "fl_app.flare.server"],
    **{
        name: ["fl_app.federation", "fl_app.kit", "fl_app.flare", "fl_app.report"]
        for name in ANALYST_PACKAGES
    },
}


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def list_imports():
    """Yields (importing module without the `fl_app.` prefix, imported name) for the whole source."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        importer = ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((importer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((importer, f"{node.module}.{alias.name}") for alias in node.names)


def get_layer_index(module):
    return next((index for index, name in enumerate(IMPORT_ORDER) if is_within(module, name)), -1)


@pytest.fixture(scope="module")
def imports():
    return list(list_imports())


def test_every_module_belongs_to_a_listed_package():
    paths = (path.relative_to(PACKAGE_DIRECTORY).with_suffix("") for path in PACKAGE_DIRECTORY.rglob("*.py"))
    modules = (".".join(path.parts) for path in paths)
    unlisted = {module for module in modules if get_layer_index(module) < 0}
    assert unlisted == {"__init__", "errors", "federation.__init__"}


def test_packages_import_only_earlier_packages(imports):
    violations = [
        f"{importer} imports {imported}"
        for importer, imported in imports
        if is_within(imported, "fl_app")
        and get_layer_index(imported.removeprefix("fl_app.")) > get_layer_index(importer)
    ]
    assert violations == []


def test_roles_do_not_import_each_other(imports):
    violations = [
        f"{importer} imports {imported}"
        for importer, imported in imports
        for package, forbidden_modules in FORBIDDEN_IMPORTS.items()
        if is_within(importer, package) and any(is_within(imported, name) for name in forbidden_modules)
    ]
    assert violations == []


@pytest.mark.parametrize(("library", "package"), [("nvflare", "flare"), ("nvflare.private", "flare.patches")])
def test_nvflare_is_imported_by_one_package(imports, library, package):
    importers = {importer for importer, imported in imports if is_within(imported, library)}
    assert importers
    assert {importer for importer in importers if not is_within(importer, package)} == set()


@pytest.mark.parametrize(
    ("modules", "blocked_libraries"),
    [
        (["cli.main"], ["torch", "nvflare", "numpy", "pydantic"]),
        (["flare.controller", "flare.keeper", "flare.daemon"], ["torch", "transformers"]),
        (["training.trainer", "training.inference"], ["nvflare", "jiwer", "soundfile"]),
    ],
)
def test_modules_import_without_unneeded_libraries(modules, blocked_libraries):
    statements = [
        "import sys",
        f"sys.modules.update(dict.fromkeys({blocked_libraries}))",
        *(f"import fl_app.{module}" for module in modules),
    ]
    result = subprocess.run([sys.executable, "-c", "; ".join(statements)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
