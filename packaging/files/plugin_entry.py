"""What /usr/bin/kubectl-nodegrace runs, from /usr/lib/nodegrace."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # an isolated Python leaves a script's folder out

from agent.plugin.main import main

sys.exit(main())
