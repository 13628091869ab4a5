"""Argument checks, files, versions, text, seeds and types: nothing about learning."""
