"""NumPy's functions on tracers, a file per family. Importing a family registers it."""

from meshir.frontend.functions import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    linalg,
    products,
    reductions,
    shapes,
    sorting,
    ufuncs,
    windows,
)
