"""Moving idle jobs off an instance group that cannot launch VMs, and back."""
