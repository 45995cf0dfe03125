"""Code that runs at a node. No other part of `federation` reads speech or imports torch."""
