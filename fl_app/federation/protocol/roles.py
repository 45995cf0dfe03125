"""The roles of a node: a site trains, the dummy only evaluates, the pooled node trains a baseline."""

from typing import Literal

# A site trains and scores, the dummy node only scores, and the pooled node trains on every site's corpus.
Role = Literal["site", "dummy", "pooled"]
