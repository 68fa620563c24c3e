# For a Cluster Toolkit blueprint. Beside the blueprint, write the scripts:
#   capacity-circuit htcondor-file linux-shutdown > linux-shutdown.sh
#   capacity-circuit htcondor-file windows-shutdown > windows-shutdown.ps1
#   capacity-circuit htcondor-file retry-transform > retry-transform.conf
# Then add these settings to your own modules.
- id: execute_point
  source: community/modules/compute/htcondor-execute-point
  settings:
    metadata:
      shutdown-script: $(file(ghpc_stage("linux-shutdown.sh")))
      windows-shutdown-script-ps1: $(file(ghpc_stage("windows-shutdown.ps1")))

- id: access_point
  source: community/modules/scheduler/htcondor-access-point
  settings:
    access_point_runner:
      - type: data
        source: $(ghpc_stage("retry-transform.conf"))
        destination: /etc/condor/config.d/90-capacity-circuit-retry
      - type: shell
        destination: reload-htcondor.sh
        content: |
          #!/bin/sh
          chmod 644 /etc/condor/config.d/90-capacity-circuit-retry
          condor_reconfig || true # If HTCondor has yet to start, it reads the file then.
