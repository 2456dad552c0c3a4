"""Find rows by their digests.

An index is a sorted array of words. Each word holds the first bits of a digest and, in its last
bits, that digest's position, because NumPy's `sort` is many times as fast as its `argsort`. A match
of the first bits is only a candidate, and is confirmed against the whole digest.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from arrowshape.columns.digests import Digests
from arrowshape.support.arrays import Array

_STRIDE = 1 << 20
"""How many digests are worked on at once, which bounds the temporary arrays."""


def concatenated(parts: Iterable[Digests]) -> Digests:
    return np.concatenate([np.empty((0, 2), np.uint64), *parts])


def are_equal(first: Digests, second: Digests) -> Array:
    return np.asarray((first[:, 0] == second[:, 0]) & (first[:, 1] == second[:, 1]))


class DigestIndex:
    """It refers to the digests, and takes 8 more bytes for each."""

    def __init__(self, digests: Digests) -> None:
        self.digests = digests
        self._position_bits = _bits_for(len(digests))
        self._entries = _sorted_entries(digests, self._position_bits)

    def __len__(self) -> int:
        return len(self.digests)

    def find(self, wanted: Digests) -> Array:
        """Give the first position of each digest, or -1."""
        found = np.full(len(wanted), -1)
        if len(self):
            for start in range(0, len(wanted), _STRIDE):
                self._find(wanted[start : start + _STRIDE], found[start : start + _STRIDE])
        return found

    def first_positions(self) -> Array:
        """Give, for each of its own digests, the position at which that digest first occurs."""
        positions, candidates = np.arange(len(self)), self._candidates_for_repeats()
        positions[candidates] = self.find(self.digests[candidates])
        return positions

    def repeats(self) -> Array:
        """Give the positions of the digests that also occur earlier."""
        candidates = self._candidates_for_repeats()
        return np.sort(candidates[self.find(self.digests[candidates]) != candidates])

    def _candidates_for_repeats(self) -> Array:
        follows_its_like = (self._entries[1:] ^ self._entries[:-1]) <= self._position_bits
        return np.asarray(self._entries[1:][follows_its_like] & self._position_bits).view(np.int64)

    def _find(self, wanted: Digests, found: Array) -> None:
        # In sorted order, one search finds in the cache what the last one read.
        own_bits = _bits_for(len(wanted))
        rows = (_sorted_entries(wanted, own_bits) & own_bits).view(np.int64)
        wanted = wanted.take(rows, axis=0)
        prefixes = wanted[:, 0] & ~self._position_bits
        cursors = np.searchsorted(self._entries, prefixes)
        while len(rows):
            entries = self._entries.take(cursors, mode="clip")
            is_candidate = (entries & ~self._position_bits == prefixes) & (cursors < len(self))
            positions = (entries & self._position_bits).view(np.int64)
            is_found = is_candidate & are_equal(self.digests.take(positions, axis=0), wanted)
            found[rows[is_found]] = positions[is_found]
            left = np.flatnonzero(is_candidate & ~is_found)
            rows, wanted, prefixes = rows[left], wanted[left], prefixes[left]
            cursors = cursors[left] + 1


class GrowingIndex:
    """Digests are numbered as they are added. Adding n of them takes n log n time in all."""

    def __init__(self) -> None:
        self._levels: list[DigestIndex] = []
        """Each is less than half as long as the one before, so there are few."""

    def add(self, digests: Digests) -> None:
        while self._levels and len(self._levels[-1]) <= 2 * len(digests):
            digests = concatenated([self._levels.pop().digests, digests])
        self._levels.append(DigestIndex(digests))

    def find(self, wanted: Digests) -> Array:
        """Give the number of each digest, or -1."""
        found, start = np.full(len(wanted), -1), 0
        for level in self._levels:
            positions = level.find(wanted)
            found = np.where(positions < 0, found, start + positions)
            start += len(level)
        return found


def _bits_for(count: int) -> np.uint64:
    return np.uint64((1 << count.bit_length()) - 1)


def _sorted_entries(digests: Digests, position_bits: np.uint64) -> Array:
    entries = digests[:, 0] & ~position_bits
    for start in range(0, len(entries), _STRIDE):
        run = entries[start : start + _STRIDE]
        run |= np.arange(start, start + len(run), dtype=np.uint64)
    entries.sort()
    return entries
