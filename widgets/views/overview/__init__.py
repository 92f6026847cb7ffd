"""The Overview page, and the list of checks that it shares with the Diagnosis page."""
