"""`python -m tilenas`."""

from tilenas.cli import main

raise SystemExit(main())
