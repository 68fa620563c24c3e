"""Launches: every way in which a node gets a VM, from Slurm's call to the VM's end. `slurm/ledger` holds what is known.

observe.py     brings the ledger up to date from Slurm's states and the platform's log
choose.py      which offering to try next
consent.py     which alternatives a job may not have
picture.py     what the last pass knew
needs.py       which nodes have to be chosen for together, and in what order
dispatch.py    talks to the hook: orders.py is what it sends, answers.py what it hears, and server.py its socket
reconciler.py  what Slurm has to be told: to call the script again, or that a launch has failed
moving.py      which waiting jobs would start sooner in another nodeset
duds.py        VMs and queued requests that are given back
endings.py     whether a spot VM was preempted
trials.py      the agent's half of `try`
home.py        whether dearer VMs can be given up, which home_probe.py finds out
budget.py      the month's dollars
accounting.py  evidence, hours and jobs saved, from the ledger
"""
