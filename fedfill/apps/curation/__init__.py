"""Changing what a run holds, and where: bans, purges, pushing and pulling."""
