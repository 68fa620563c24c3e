"""capacity-circuit's hook. A copy of this folder runs inside Cluster Toolkit's scripts.

It takes each bulkInsert that resume.py makes, asks the agent what to send, sends that with the script's
credentials, and reports Google's answer. With no answer from the agent, the request goes out as it is, or the
script gets its real failure. It holds no policy, and imports nothing else of ours.

messages.py      what it and the agent say to each other
conversation.py  what it says next, and what it does when the agent is silent
errand.py        carrying out one order
compute.py       calls to Compute Engine, with operations.py for reading its answers
pace.py          slowing every script down at a rate limit
missing.py       reservations and placement groups that the script cannot have
listings.py      the scripts' listings of VMs
asking.py        the socket to the agent
client.py        making those calls with the script's own client
hook.py          its place in that client, with lanes.py for its threads

The simulation runs the conversation, the errands and their calls as they are.
"""
