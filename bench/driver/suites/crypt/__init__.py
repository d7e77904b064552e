"""Encrypted volumes."""

from . import ciphers, foreign, linear, luks, reencrypt, tcrypt, unlock

ROWS = [*luks.ROWS, *unlock.ROWS, *reencrypt.ROWS, *ciphers.ROWS, *linear.ROWS, *foreign.ROWS,
        *tcrypt.ROWS]
