"""The CA holder's commands: issuing, renewing and revoking kits."""
