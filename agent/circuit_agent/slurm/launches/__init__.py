"""Launches: every way in which a node gets a VM, from Slurm's call to the VM's end. `slurm/ledger` holds what is known.

What has happened
  observe/        brings the ledger up to date from Slurm's states and the platform's log
  answers.py      and from what the hook says of its orders
  endings.py      whether a spot VM was preempted
  accounting.py   evidence, and jobs saved
  charges.py      hours and dollars, and whose they are
  strangers.py    VMs that are found up, when every record has been lost
  orphans.py      nodes that were waiting for a VM when the ledger was lost
  picture.py      what a pass knows, for every reconciler and for the hook's launches

Which offering is tried
  choose.py       why an offering is chosen, or none
  regional.py     which other zones go in the same request
  menu.py         what the chooser is given
  obstacles.py    which offerings a launch may not use, with consent.py, fit.py and budget.py
  parties.py      which nodes are chosen for together
  needs.py        asks the chooser for each party in turn
  outlook.py      what a nodeset as a whole can give, for failover

Talking to the hook
  server.py       its socket, with wire.py for its messages
  dispatch.py     the replies, with orders.py for what is to be sent
  scripts.py      which requests each running script has open
  trials.py       the agent's half of `try`

What a pass does: reconciler.py puts these together
  giving_back.py  when a VM or a queued request is given back
  renewals.py     when a node's timer is renewed, and its script run again
  unattended.py   what becomes of nodes that no script is running for
  requeueing.py   putting batch jobs back in the queue, and powering their nodes down
  holders.py      keeping the other jobs alive while the agent is away, and handing them over
  telling.py      how Slurm hears of a failure
  home.py         whether more expensive VMs can be given up, which home_probe.py finds out
"""
