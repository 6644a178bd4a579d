"""Excitation checks and signal design: how hard a loop may be probed, and what probing teaches most."""
