"""Checks of the gateware against the twin, and counts of its cycles."""
