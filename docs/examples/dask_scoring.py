"""Compiles a model once, and scores a data set with it across a local Dask cluster."""

import dask.array as da
import numpy as np
from dask.distributed import Client

import plait
from plait import ops, te

ROWS, BATCH, FEATURES = 100_000, 4096, 64


def score(rows, module):
    """Code is for one shape, so the last block is padded to a whole batch."""
    return module(np.pad(rows, ((0, BATCH - len(rows)), (0, 0))))[: len(rows)]


def main():
    random = np.random.default_rng(0)
    hidden = random.standard_normal((FEATURES, 32), np.float32)
    last = random.standard_normal((32, 1), np.float32)
    x = te.placeholder((BATCH, FEATURES), "float32", name="x")
    # One thread, because Dask already keeps each core busy.
    module = plait.compile(plait.Graph([x], [ops.tanh(x @ hidden) @ last]), threads=1)

    data = da.random.default_rng(1).random((ROWS, FEATURES), np.float32, chunks=(BATCH, FEATURES))
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        # The module is pickled with its code, and goes to each worker once.
        shared = client.scatter(module, broadcast=True)
        empty = np.empty((0, 1), np.float32)
        scores = data.map_blocks(score, shared, chunks=(data.chunks[0], 1), meta=empty).compute()
        np.testing.assert_allclose(scores, np.tanh(data.compute() @ hidden) @ last, atol=1e-4)
        print(f"Scored {len(scores):,} rows on {len(client.nthreads())} workers, as NumPy does")


if __name__ == "__main__":
    main()
