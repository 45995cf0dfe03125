"""Jobs, messages, signatures, the run record and the ledger. Shared by sites and the server."""
