"""StableHLO, a file per op family. Importing a family registers its ops.

Each file's `__all__` says what the package exports of it: the op classes, the abstract classes to
match several ops by, and the classes of attributes and types. Helpers stay in their own modules.
"""

# ruff: noqa: F403
from meshir.dialects.stablehlo.accuracy import *
from meshir.dialects.stablehlo.asynchronous import *
from meshir.dialects.stablehlo.base import *
from meshir.dialects.stablehlo.batch_norm import *
from meshir.dialects.stablehlo.calls import *
from meshir.dialects.stablehlo.collectives import *
from meshir.dialects.stablehlo.comparison import *
from meshir.dialects.stablehlo.constant import *
from meshir.dialects.stablehlo.contraction import *
from meshir.dialects.stablehlo.control_flow import *
from meshir.dialects.stablehlo.conversion import *
from meshir.dialects.stablehlo.convolution import *
from meshir.dialects.stablehlo.dynamic import *
from meshir.dialects.stablehlo.elementwise import *
from meshir.dialects.stablehlo.encoded_dot import *
from meshir.dialects.stablehlo.encodings import *
from meshir.dialects.stablehlo.gather import *
from meshir.dialects.stablehlo.linear_algebra import *
from meshir.dialects.stablehlo.random import *
from meshir.dialects.stablehlo.reduction import *
from meshir.dialects.stablehlo.rooted import *
from meshir.dialects.stablehlo.scatter import *
from meshir.dialects.stablehlo.shape import *
from meshir.dialects.stablehlo.short_forms import *
from meshir.dialects.stablehlo.slicing import *
from meshir.dialects.stablehlo.sorting import *
from meshir.dialects.stablehlo.transfer import *
from meshir.dialects.stablehlo.tuples import *
from meshir.dialects.stablehlo.window import *
