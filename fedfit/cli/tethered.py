"""A fedfit command that ends when its standard input does.

The demo holds the other end of that pipe. The system closes it however the demo dies, even by
SIGKILL, so no service outlives it. Their state is temporary, so they need no orderly shutdown.
"""

import os
import threading

from fedfit.cli import main


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    main()
