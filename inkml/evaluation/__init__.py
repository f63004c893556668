"""Protocols, metrics and figures."""
