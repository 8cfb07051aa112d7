"""Explanations of programs full of conflicts, held against the real pipeline and the source."""

import pytest
from sharded_programs import random_program

import meshir
from meshir.dialects.func import entry_function
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.wording import describe
from meshir.passes.manager import PassManager
from meshir.passes.sharding.listener import FunctionResult
from meshir.passes.sharding.preparation import PrepareAsXla, through_hlo


def written_sharding(value, module):
    """What the source says about a value; of a call's result, what its callee says."""
    if isinstance(value, FunctionResult):
        return value.function.output_shardings()[value.index]
    op = value.op or value.block.parent_op
    if op.name == "sdy.manual_computation" and value.op is None:
        return op.in_shardings[value.index]
    if op.name == "func.call" and value.sharding is None:
        callee = next(f for f in module.body.block if f.sym_name == op.callee)
        return callee.output_shardings()[value.index]
    return value.sharding


def split(sharding):
    return sharding.dim_axes if sharding and sharding.splitting_axes else None


@pytest.mark.parametrize("seed", range(20))
def test_every_axis_leads_back_to_an_annotation_that_has_it(seed):
    module = meshir.parse(random_program(seed))
    text, explainer = str(module), Explainer(module)
    explanations = [found for v in explainer.names.values for found in explainer.explain(v)]
    for found in explanations:
        assert describe(found)
        for dimension in found.dimensions:
            own = [axis for origin in dimension.origins for axis in origin.axes]
            assert found.mesh.merged(own) == dimension.axes
            offers = [blockage.offer for blockage in dimension.blockages]
            for axes, route in (*dimension.origins, *offers):
                site = route.annotation.site
                written = written_sharding(site.value, module).dim_axes[site.dim]
                assert any(map(axes[0].overlaps, written)), (found.label, route)
                assert len(route.steps()) == route.length
    assert {finding.name for finding in meshir.check(module, large=64)}.isdisjoint({"invalid"})
    assert str(module) == text


@pytest.mark.parametrize("seed", range(20))
def test_the_explained_signature_is_the_exported_one(seed):
    module = meshir.parse(random_program(seed))
    explainer, main = Explainer(module), entry_function(module)
    values = [*main.arguments, *explainer.names.results[main]]
    explained = [split(explainer.explain(value)[0].sharding) for value in values]
    with meshir.collect_diagnostics():
        PassManager().run(module, [PrepareAsXla(), *through_hlo()])
        meshir.run_passes(module, "sdy-propagation-pipeline")
    assert explained == list(map(split, (*main.input_shardings(), *main.output_shardings())))
