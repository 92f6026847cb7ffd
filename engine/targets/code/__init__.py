"""Finds the model in the user's own code. These modules only read; `probe/child/user_code` builds."""
