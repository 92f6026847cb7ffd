"""What every layer speaks: findings, edits, frameworks, limits, progress and wording. It imports no NumPy."""
