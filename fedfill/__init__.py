"""Federated learning on skewed data, with the gaps filled by generated images.

The supported interface is the `fedfill` command, the settings and the names exported here.
Every other module is internal and may change.
"""

from fedfill.errors import InputError

__all__ = ["InputError"]
