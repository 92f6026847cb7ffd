"""Dialogs that ask before a job, or tell its outcome."""
