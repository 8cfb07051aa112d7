"""Pointing at places in a document."""

from meshir.editor.document import Document

PROGRAM = """// Größe: 😀 %x @mesh "model" are not names in a comment
sdy.mesh @mesh = <["data"=2, "model"=4]>
sdy.mesh @other = <["model"=8]>

func.func @main(%x: tensor<16x32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {"model"}]>},
                %w: tensor<32x8xf32>) -> tensor<16x8xf32> {
  %y = sdy.manual_computation(%x, %w)  // per device
      in_shardings=[<@mesh, [{"data"}, {"model"}]>, <@mesh, [{"model"}, {}]>]
      out_shardings=[<@mesh, [{"data"}, {}]>] manual_axes={"data", "model"} (%a, %b) {
    %part = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]  // partial sums
    %sum = stablehlo.all_reduce %part  // added up
        applies stablehlo.add over {"model"}
    return %sum
  }
  %direct = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] {acme.tag = "😀 model"}
  %z = call @both(%y, %direct)
  return %z
}

func.func private @both(%x: tensor<16x8xf32>, %y: tensor<16x8xf32>) -> tensor<16x8xf32> {
  %0 = stablehlo.add %x, %y : tensor<16x8xf32>
  %1 = stablehlo.add %0, %y : tensor<16x8xf32>
  %2 = stablehlo.add %1, %x : tensor<16x8xf32>
  return %2 : tensor<16x8xf32>
}

func.func @apart(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@other, [{"model"}]>}) {
  return
}
"""


def document(text=PROGRAM):
    return Document(text, "test.mlir")


def offset(text, marked):
    """Where the `|` is in the first place that reads like `marked`."""
    return text.index(marked.replace("|", "")) + marked.index("|")
