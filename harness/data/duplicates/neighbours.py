"""Approximate nearest neighbours in n log n time, by a forest of random projection trees.

Comparing a whole leaf in one matrix product is several times faster than FLANN's queries.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial

import numpy as np

from harness.interfaces.task import Array

LEAF = 400
BLOCK = 8


def nearest_rows(vectors: Array, owners: Array, trees: int, pool: Executor) -> Array:
    """[rows, trees]: for each row, the nearest row of another owner that each tree finds.

    The entry is -1 where a tree finds none, or the same row as another tree.
    """
    if not len(vectors):
        return np.empty((0, trees), np.int32)
    found = np.stack(list(pool.map(partial(_search_tree, vectors, owners), range(trees))), axis=1)
    found.sort(axis=1)
    found[:, 1:][found[:, 1:] == found[:, :-1]] = -1
    return found


def inner_products(rows: Array, others: Array) -> Array:
    """`rows @ others.T`, in blocks too small for BLAS to start threads that compete with ours."""
    blocks = np.resize(rows, (-(-len(rows) // BLOCK), BLOCK, rows.shape[1])).astype(np.float32)
    products: Array = blocks @ others.T.astype(np.float32, order="C")
    return products.reshape(-1, len(others))[: len(rows)]


def _search_tree(vectors: Array, owners: Array, seed: int) -> Array:
    nearest = np.empty(len(vectors), np.int32)
    for rows in _leaves(vectors, np.arange(len(vectors)), np.random.default_rng(seed)):
        leaf = vectors[rows].astype(np.float32)
        closeness = inner_products(leaf, leaf) - (leaf**2).sum(axis=1) / 2
        same = owners[rows, None] == owners[rows]
        closeness[same] = -np.inf
        nearest[rows] = np.where(same.all(axis=1), -1, rows[closeness.argmax(axis=1)])
    return nearest


def _leaves(vectors: Array, rows: Array, random: np.random.Generator) -> Iterator[Array]:
    if len(rows) <= LEAF:
        yield rows
        return
    one, other = vectors[rows[random.integers(len(rows), size=2)]].astype(np.int32)
    heights = np.einsum("ij,j->i", vectors.take(rows, axis=0), one - other)
    order = rows[np.argpartition(heights, len(rows) // 2)]
    yield from _leaves(vectors, order[: len(rows) // 2], random)
    yield from _leaves(vectors, order[len(rows) // 2 :], random)
