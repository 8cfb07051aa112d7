"""CHLO: the client ops that JAX emits above StableHLO. Shardy has no rule for any of them."""

# ruff: noqa: F403
from meshir.dialects.chlo.broadcasting import *
from meshir.dialects.chlo.constants import *
from meshir.dialects.chlo.elementwise import *
from meshir.dialects.chlo.ragged_dot import *
from meshir.dialects.chlo.scan import *
from meshir.dialects.chlo.top_k import *
