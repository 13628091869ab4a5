"""Keeping a run in its folder, and taking it up again."""
