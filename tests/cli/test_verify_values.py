import pytest

import meshir
from meshir.cli.verify_values import VerifyValues
from meshir.dialects.func import Func
from meshir.dialects.stablehlo import Cosine, Sine
from meshir.passes.base import Pass, Pipeline
from meshir.passes.manager import PassManager
from meshir.passes.optimize.cse import Cse
from support import command

PROGRAM = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.sine %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}"""


class Faulty(Pass[Func]):
    def run(self, root, rewriter):
        for op in root.walk():
            if isinstance(op, Sine):
                rewriter.replace(op, Cosine(op.x))


class Mixed(Pipeline):
    def passes(self):
        return Cse(), Faulty(), Cse()


def test_the_guilty_pass_of_a_pipeline_is_named():
    with pytest.raises(meshir.Error, match=r"'Faulty' changed what @main computes.*result 0 diff"):
        PassManager([VerifyValues()]).run(meshir.parse(PROGRAM), [Mixed()])


def test_a_program_that_cannot_run_gets_one_warning(tmp_path):
    path = tmp_path / "opaque.mlir"
    call = "stablehlo.custom_call @mystery(%x) : (tensor<4xf32>) ->"
    path.write_text(PROGRAM.replace("stablehlo.sine %x :", call))
    status, _, stderr = command("opt", path, "--optimize", "--verify-values")
    assert status == 0
    assert stderr.count("warning: the values of @main are not verified") == 1
