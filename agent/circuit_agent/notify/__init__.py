"""Telling people of outages, with no cloud."""
