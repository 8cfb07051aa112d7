"""NumPy's functions on tracers, a file per family. Importing a family registers it."""

from meshir.frontend.functions import (  # noqa: F401
    composed,
    creation,
    elementwise,
    indexing,
    linalg,
    mutation,
    products,
    reductions,
    shapes,
    sorting,
    ufuncs,
    windows,
)
