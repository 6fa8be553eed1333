"""The conformance checks that every built-in component passes.

def test_it_conforms():
    harness.testing.assert_conforms(MyHead)
"""

from harness.search.simulation import simulate
from harness.testing.runner import Checked, Finding, assert_conforms, check
from harness.testing.searches import example_candidates, example_state

__all__ = [
    "Checked",
    "Finding",
    "assert_conforms",
    "check",
    "example_candidates",
    "example_state",
    "simulate",
]
