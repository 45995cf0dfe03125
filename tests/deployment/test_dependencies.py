"""pyproject.toml lists what the product imports and no more, and constraints.txt pins all of it."""

import sys
import tomllib
from importlib.metadata import packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fl_app.cli.main import EXTRA_BY_MODULE
from tests.test_layout import list_imports


def parse_names(requirements):
    parsed = map(Requirement, requirements)
    return {canonicalize_name(item.name) for item in parsed if not item.marker or item.marker.evaluate()}


@pytest.fixture(scope="module")
def listed(repo):
    """Maps each listed distribution to its extra, or to None."""
    project = tomllib.loads((repo / "pyproject.toml").read_text())["project"]
    groups = {None: project["dependencies"]} | project["optional-dependencies"]
    return {name: extra for extra, group in reversed(groups.items()) for name in parse_names(group)}


@pytest.fixture(scope="module")
def imported():
    """Maps each third-party module that the product imports to its distribution."""
    modules = {name.split(".")[0] for _, name in list_imports()}
    packages = packages_distributions()
    return {
        name: canonicalize_name(packages[name][0]) for name in modules - {"fl_app", *sys.stdlib_module_names}
    }


def test_the_product_imports_exactly_the_listed_dependencies(listed, imported):
    assert set(imported.values()) == {name for name, extra in listed.items() if extra != "dev"}


def test_each_module_of_an_extra_is_mapped_to_that_extra(listed, imported):
    assert {module: listed[name] for module, name in imported.items() if listed[name]} == EXTRA_BY_MODULE


def test_every_package_is_pinned(repo, listed):
    lines = (repo / "constraints.txt").read_text().splitlines()
    needed, pending = set(), listed.keys() - {"fedasr"}
    while pending:
        needed |= pending
        # What torch needs differs by its build, and it pins the CUDA libraries itself.
        pending = {
            other for name in pending - {"torch"} for other in parse_names(requires(name) or ())
        } - needed
    assert needed - parse_names(line for line in lines if not line.startswith("#")) == set()
