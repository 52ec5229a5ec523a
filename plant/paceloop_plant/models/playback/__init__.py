"""Playback of WFDB recordings."""
