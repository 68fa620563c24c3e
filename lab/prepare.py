"""Fetch what the tests need, showing progress, so that no test has to. What this machine cannot run is left out."""

import os

from lab import engines, roots, tools
from lab.toolkit import checkout

if __name__ == "__main__":
    if not roots.obstacle():
        for suite in roots.PACKAGES:
            roots.root(suite)
        checkout.prepare()
        engines.prepare()
    if "terraform" not in tools.missing():
        tools.terraform()
    if os.geteuid() == 0:
        roots.install("systemd-analyze", "systemd")
        roots.install("chromium", "chromium")
