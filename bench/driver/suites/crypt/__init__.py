"""Encrypted volumes."""

from . import bitlk, ciphers, linear, luks, unlock

ROWS = [*luks.ROWS, *unlock.ROWS, *ciphers.ROWS, *linear.ROWS, *bitlk.ROWS]
