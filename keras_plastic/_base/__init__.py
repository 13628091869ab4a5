"""Argument checks, files, hardware, figures, text, seeds and types: nothing about learning."""
