"""Reads Compute Engine into a new state folder, as the agent would: python -m lab.first_read CONFIG

The agent does that in a new Python, where importing Google's client takes seconds. The fork server can run this.
"""

import sys
import time
from pathlib import Path

from circuit_agent.config import load
from circuit_agent.daemon.database import open_database
from circuit_agent.platforms.toolkit.discovery import originals

if __name__ == "__main__":
    config = load(Path(sys.argv[1]))
    database = open_database(config.state_dir)
    originals(config, database)
    database.save(time.time())
