"""The Diagnosis page and the Parts page."""
