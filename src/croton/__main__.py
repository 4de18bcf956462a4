"""``python -m croton``."""

from croton.cli import main

raise SystemExit(main())
