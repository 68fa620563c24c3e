#!/bin/sh
# A Linux execute point's shutdown-script. It stops HTCondor before anything else can signal a job:
# a job that is signalled first is recorded as completed, and one that HTCondor stops is requeued.
master=$(condor_who -quick | sed -n 's/^MASTER_PID *= *\([1-9][0-9]*\)$/\1/p')
[ -n "$master" ] || exit 0
kill -QUIT "$master" # A fast shutdown. A spot VM has 30 s in all.
for _ in $(seq 100); do
  kill -0 "$master" 2>/dev/null || exit 0
  sleep 0.2
done
echo "HTCondor has not stopped after 20 s" >&2
exit 1
