"""Steps of bounded length on the emulated Cortex-M55, counted in instructions."""

import pytest
from count_instructions import PROMPT
from count_steps import count_steps
from images import M55, using
from test_kernels import build_for


@using(M55)
def test_a_limit_bounds_the_instructions_of_every_step(packed):
    limit = 500_000
    whole, cut = (count_steps(build_for(M55), packed(), PROMPT[:330], work) for work in (0, limit))
    assert whole["greedy"].longest > 10 * limit
    assert len(cut) == 4
    assert max(reply.longest for reply in cut.values()) <= 5 * limit
    assert cut["greedy"].total <= 1.3 * whole["greedy"].total


@pytest.mark.long
@using(M55)
def test_no_step_of_the_real_model_has_20_million_instructions(real):
    replies = count_steps(build_for(M55), real, PROMPT, 4_000_000)
    assert len(replies) == 4
    assert all(reply.longest <= 20_000_000 for reply in replies.values())
    assert replies["sorted"].longest <= 1.5 * replies["greedy"].longest
