"""What the state machines have in common."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from paging_tools import Erratic
from store_tools import KIB, MIB

import spillq

LAYOUTS = st.fixed_dictionaries(
    {
        "segment_size": st.sampled_from([4 * KIB, 10_000, 64 * KIB]),
        "memory_budget": st.sampled_from([1, 200 * KIB, 400 * KIB, MIB, 64 * MIB]),
        "ring": st.booleans(),
    }
)
PAGINGS = st.sampled_from(
    ["v2", "v1", "lazy", "trickle", spillq.V1(False, 16, 20), spillq.V1(True, 16, 0), Erratic]
).map(lambda paging: paging() if paging is Erratic else paging)
SETTINGS = settings(
    max_examples=int(os.environ.get("SPILLQ_EXAMPLES", "25")),
    stateful_step_count=50,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
