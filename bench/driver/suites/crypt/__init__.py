"""Encrypted volumes."""

from . import ciphers, foreign, linear, luks, reencrypt, unlock

ROWS = [*luks.ROWS, *unlock.ROWS, *reencrypt.ROWS, *ciphers.ROWS, *linear.ROWS, *foreign.ROWS]
