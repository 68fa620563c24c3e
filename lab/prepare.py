"""Fetch what the tests need, showing progress, so that no test has to."""

from lab import engines, roots, tools
from lab.toolkit import checkout

if __name__ == "__main__":
    if why_not := roots.obstacle():
        raise SystemExit(f"This machine cannot run the lab: {why_not}. `make check` needs none.")
    for suite in roots.PACKAGES:
        roots.root(suite)
    checkout.prepare()
    engines.prepare()
    if "terraform" not in tools.missing():
        tools.terraform()
    roots.install("systemd-analyze", "systemd")
    roots.install("chromium", "chromium")
