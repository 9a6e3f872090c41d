"""Installed as /usr/lib/nodegrace/__main__.py, which puts that folder first on Python's path."""

import sys

from agent.cli.main import main

sys.exit(main())
