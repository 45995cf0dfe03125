import itertools

import pytest

from fl_app.federation.aggregation.cohort import Cohort
from fl_app.federation.site.journal import Journal
from tests.federation.harness import Federation


@pytest.fixture
def federate(tmp_path, headless, corpora):
    """Return a factory of federations. `sites` is a site count or a list of corpora."""
    indices = itertools.count()

    def create_federation(sites=3, model=headless, **options):
        sites = corpora[:sites] if isinstance(sites, int) else sites
        return Federation(tmp_path / f"federation-{next(indices)}", model, sites, **options)

    return create_federation


@pytest.fixture
def equal_updates(monkeypatch):
    """Give jobs that differ only in `updates` or `trains` the same randomness and aggregation weights."""
    monkeypatch.setattr(Journal, "derive_seed", lambda *_: 0)
    monkeypatch.setattr(Cohort, "largest_contributor", ("a", 1))
