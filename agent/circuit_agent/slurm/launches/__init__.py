"""Launches: every way in which a node gets a VM, from Slurm's call to the VM's end.

ledger.py      what is known of each node's launch, and of each request to Compute Engine
observe.py     brings the ledger up to date from Slurm's states and the platform's log
choose.py      which offering to try next
needs.py       which nodes have to be chosen for together, and in what order
dispatch.py    answers the hook; server.py is its socket
reconciler.py  what Slurm has to be told: to call the script again, or that a launch has failed
"""
