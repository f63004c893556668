"""Labelled sets, splits and the simulator."""
