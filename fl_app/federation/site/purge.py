"""Lists the files that `fedasr site purge` deletes: those that name or encode a node's speech."""

from pathlib import Path

from fl_app.federation.host.config import SiteSettings
from fl_app.federation.host.run_store import RunStore, list_stored_runs
from fl_app.federation.site.audit_log import LOG_FILE_NAME, RunSources
from fl_app.training.cache_paths import get_corpus_key, list_prefix_directories


def list_run_files(run: RunStore) -> list[Path]:
    """Return the paths of the cached features, checkpoints, hypotheses and log of `run`."""
    sources = RunSources.read(run.directory) or RunSources()
    features = [cache / get_corpus_key(corpus) for cache in sources.caches for corpus in sources.corpora]
    records = [run.directory / LOG_FILE_NAME, run.directory / RunSources.FILE]
    return [*features, run.checkpoint_directory, run.hypothesis_directory, *records]


def list_corpus_files(settings: SiteSettings, corpus: Path) -> list[Path]:
    """Return the paths of everything derived from `corpus`, which need not exist any more."""
    paths = [prefix / get_corpus_key(corpus) for prefix in list_prefix_directories(settings.cache_root)]
    for run in list_stored_runs(settings.state_dir):
        if corpus in (RunSources.read(run.directory) or RunSources()).corpora:
            paths += list_run_files(run)
    return paths
