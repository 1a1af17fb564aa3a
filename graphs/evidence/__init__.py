"""Verifiable evidence: quotes from a source text, and object detections in an image."""
