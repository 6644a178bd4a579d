"""Tell whoever is watching what long work is under way. The command line shows these records as a status line."""

import logging

LOG = logging.getLogger("workbench")


def report(activity: str) -> None:
    """Announce the current activity, in a few words."""
    LOG.info(activity)


def notice(message: str) -> None:
    """Say something that the user should see even when nobody shows progress."""
    LOG.warning(message)
