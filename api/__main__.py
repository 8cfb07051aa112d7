"""`python -m meshir`."""

import sys

from meshir.cli.main import main

sys.exit(main())
