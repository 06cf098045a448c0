"""Turns an MJCF file into a vector environment. Exports carry these modules."""
