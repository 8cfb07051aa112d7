"""How each op runs on shards. Importing a subject registers its forms."""

from meshir.passes.partition.forms import (  # noqa: F401
    elementwise,
    indexing,
    reductions,
    slicing,
    windows,
)
from meshir.passes.partition.forms.base import Form, Forms, Site, Strategy
from meshir.passes.partition.forms.slicing import is_absorbed

__all__ = ["Form", "Forms", "Site", "Strategy", "is_absorbed"]
