import sys

from legion_tui.cli.main import main

sys.exit(main())
