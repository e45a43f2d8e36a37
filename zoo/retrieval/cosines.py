"""Exact nearest neighbours by cosine, in NumPy: a query to word vectors takes less time than importing jax."""

import numpy as np

_SCORES_AT_ONCE = 2**22  # A tile of scores this large stays in the processor's cache while it is searched.
_QUERIES_AT_ONCE = 1024


def normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20)


def nearest(queries: np.ndarray, table: np.ndarray, norms: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `table` nearest to each query, and their cosines, both of shape (queries, count) and best first."""
    parts = np.array_split(normalized(queries), max(1, -(-len(queries) // _QUERIES_AT_ONCE)))
    found = [_search(part, table, np.maximum(norms, 1e-20), min(count, len(table))) for part in parts]
    return np.concatenate([rows for rows, _ in found]), np.concatenate([cosines for _, cosines in found])


def _search(queries: np.ndarray, table: np.ndarray, norms: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    tile = max(count, _SCORES_AT_ONCE // max(len(queries), 16))
    every = np.arange(len(queries))
    rows, best = np.zeros((len(queries), count), np.int64), np.full((len(queries), count), -np.inf, np.float32)
    for start in range(0, len(table), tile):
        cosines = queries @ table[start : start + tile].T
        cosines /= norms[start : start + tile]
        # Past the first tile, hardly any row beats a query's worst so far, and only those few are sorted.
        bar = best[:, -1:] if start else np.partition(cosines, -count, axis=1)[:, -count, None]
        query, row = np.divmod(np.flatnonzero(cosines > bar if start else cosines >= bar), cosines.shape[1])
        scores = np.append(best, cosines[query, row])
        query, row = np.append(np.repeat(every, count), query), np.append(rows, row + start)
        order = np.lexsort((-scores, query))
        kept = order[np.searchsorted(query[order], every)[:, None] + np.arange(count)]
        rows, best = row[kept], scores[kept]
    return rows, best
