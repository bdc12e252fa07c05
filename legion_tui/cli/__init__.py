"""The command line. It imports no Textual until it opens the app."""

import gc

gc.set_threshold(50_000)  # every command begins with imports, among whose objects there is nothing to collect
