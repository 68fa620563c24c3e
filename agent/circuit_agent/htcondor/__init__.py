"""HTCondor, where a nodeset is a managed instance group and jobs are pinned to one by RequireId."""
