"""Formats in, chunks of named columns out."""
