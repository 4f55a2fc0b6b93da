"""Creates a sandbox's schema and topics.

It runs as a process with an environment of its own, because a variable such as VACATE_POSTGRES__URL
in the user's shell would otherwise turn it on a server that is not the sandbox's.
"""

import asyncio
import sys
from pathlib import Path

from vacate.client.setup import migrate
from vacate.config import load

if __name__ == "__main__":
    asyncio.run(migrate(load(Path(sys.argv[1]))))
