"""From file to file, beside C++ Shardy and xDSL."""

import tempfile
from collections.abc import Iterator

from inputs import ROOT, Inputs
from measure import BIN, Bench, Command, Row, jaxlib_opt, meshir_opt, usage_of

PIPELINE = "sdy-propagation-pipeline"


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    sample, model = ROOT / "samples/mlp.mlir", inputs.model("10k")
    for what, path in (("a sample", sample), ("10k ops", model)):
        yield bench.compare(f"Round trip, {what}", meshir_opt(path), "jaxlib", jaxlib_opt(path))
    generic = inputs.model("3k", "generic")
    xdsl: Command = [BIN / "xdsl-opt", "--allow-unregistered-dialect", generic]
    yield bench.compare("Round trip, 3k ops, generic", meshir_opt(generic), "xDSL", xdsl, runs=1)
    for what, path in {
        "a sample": sample,
        "3k ops": inputs.model("3k"),
        "10k ops": model,
        "30k ops": inputs.model("30k"),
        "10k ops with locations": inputs.model("10k", "debug_info"),
        "10k ops, generic": inputs.model("10k", "generic"),
        "10k ops, hidden sizes all different": inputs.model("10k", "distinct"),
        "10k ops, layers of five kinds and all widths": inputs.mixed_model(),
    }.items():
        ours, peer = meshir_opt(path, f"--{PIPELINE}"), jaxlib_opt(path, PIPELINE)
        yield bench.compare(f"Propagation, {what}", ours, "jaxlib", peer)
    with tempfile.TemporaryDirectory() as empty:
        cold = ["env", f"MESHIR_CACHE_DIR={empty}", *meshir_opt(model, f"--{PIPELINE}")]
        yield Row("Propagation, 10k ops, first run after installing", str(usage_of(cold)))
