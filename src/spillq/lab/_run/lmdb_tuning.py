"""How LMDB is set up wherever spillq is measured against it, in the lab and in the benchmarks."""

from pathlib import Path

import lmdb


def open_lmdb(
    directory: Path, *, map_size: int, writemap: bool, trees: int = 0, sync: bool = False
) -> lmdb.Environment:
    """It takes no locks, so the caller lets one thread write at a time.

    A writable map spares each commit its writes, but after every sync it takes page faults that
    cost more than those did. `trees` counts the named ones.
    """
    return lmdb.open(
        str(directory),
        map_size=map_size,
        max_dbs=trees,
        sync=sync,
        metasync=sync,
        lock=False,
        meminit=False,
        writemap=writemap,
    )
