"""Describing, comparing and deciding, for colour scans."""
