"""Encrypted volumes."""

from . import ciphers, foreign, linear, luks, unlock

ROWS = [*luks.ROWS, *unlock.ROWS, *ciphers.ROWS, *linear.ROWS, *foreign.ROWS]
