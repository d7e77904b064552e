"""Encrypted volumes."""

from . import ciphers, linear, luks, unlock

ROWS = [*luks.ROWS, *unlock.ROWS, *ciphers.ROWS, *linear.ROWS]
