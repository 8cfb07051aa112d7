# The public names. Type checkers read this, and so does `__init__.py`, to import each on demand.

from meshir.advice.check.checker import check as check
from meshir.advice.explain.query import explain as explain
from meshir.advice.report.measure import report as report
from meshir.advice.search.plans.choosing import shard as shard
from meshir.dialects.builtin import Module as Module
from meshir.frontend.collectives import all_gather as all_gather
from meshir.frontend.collectives import all_to_all as all_to_all
from meshir.frontend.collectives import axis_index as axis_index
from meshir.frontend.collectives import axis_size as axis_size
from meshir.frontend.collectives import pmax as pmax
from meshir.frontend.collectives import ppermute as ppermute
from meshir.frontend.collectives import psum as psum
from meshir.frontend.collectives import psum_scatter as psum_scatter
from meshir.frontend.control_flow import cond as cond
from meshir.frontend.control_flow import scan as scan
from meshir.frontend.control_flow import while_loop as while_loop
from meshir.frontend.custom_rules import custom_jvp as custom_jvp
from meshir.frontend.custom_rules import custom_vjp as custom_vjp
from meshir.frontend.from_jax import from_jax as from_jax
from meshir.frontend.functions.indexing import at as at
from meshir.frontend.manual import manual as manual
from meshir.frontend.primitives import primitive as primitive
from meshir.frontend.sharding import Mesh as Mesh
from meshir.frontend.sharding import constrain as constrain
from meshir.frontend.sharding import shard_alike as shard_alike
from meshir.frontend.specs import Spec as Spec
from meshir.frontend.tracing import trace as trace
from meshir.frontend.transforms import grad as grad
from meshir.frontend.transforms import jvp as jvp
from meshir.frontend.transforms import stop_gradient as stop_gradient
from meshir.frontend.transforms import value_and_grad as value_and_grad
from meshir.frontend.transforms import vmap as vmap
from meshir.ir.diagnostics import Diagnostic as Diagnostic
from meshir.ir.diagnostics import Error as Error
from meshir.ir.diagnostics import collect_diagnostics as collect_diagnostics
from meshir.ir.effects import Effect as Effect
from meshir.ir.verifier import verify as verify
from meshir.parser import parse as parse
from meshir.passes.manager import run_passes as run_passes
from meshir.passes.planning.packing import pack_buffers as pack_buffers
from meshir.passes.sharding.foreign.evaluation import evaluate as evaluate
from meshir.runtime.custom_calls import register_custom_call as register_custom_call

__version__: str
from meshir.ir.flow import Run as Run
