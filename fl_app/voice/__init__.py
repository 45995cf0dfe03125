"""Forensic voice comparison. It runs on one machine and sends nothing."""
