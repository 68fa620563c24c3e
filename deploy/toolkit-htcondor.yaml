# For a Cluster Toolkit blueprint. Beside the blueprint, put capacity-circuit.tar.gz, which `make bundle` writes, and:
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
    # Setting this leaves out the Toolkit's autoscalers, also when the access point is made afresh.
    # It runs once HTCondor has started, and has its keys.
    autoscaler_runner:
      - type: data
        source: $(ghpc_stage("capacity-circuit.tar.gz"))
        destination: /opt/capacity-circuit.tar.gz
      - type: data
        destination: /etc/capacity-circuit/config.toml
        content: |
          cluster = "htcondor"
          scheduler = "htcondor"
          project = "$(vars.project_id)"
          state_dir = "/var/lib/condor/spool/capacity-circuit"   # on the disk that is kept

          [sizing]

          [nodesets.$(execute_point.mig_id)]    # one for each group
          region = "$(vars.region)"
          zones = ["us-central1-a"]
          cpus = 4
          memory = 15200
          max_size = 20
      - type: data
        source: $(ghpc_stage("retry-transform.conf"))
        destination: /etc/condor/config.d/90-capacity-circuit-retry
      - type: shell
        destination: install-capacity-circuit.sh
        content: |
          #!/bin/bash
          set -e
          # Or condor_preen would delete the state folder.
          echo 'VALID_SPOOL_FILES = \$(VALID_SPOOL_FILES) capacity-circuit' > /etc/condor/config.d/90-capacity-circuit-spool
          chmod a+rX /etc/capacity-circuit /etc/capacity-circuit/config.toml /etc/condor/config.d/90-capacity-circuit-*
          condor_reconfig
          command -v python3.11 || dnf install -y python3.11
          cd "`mktemp -d`"
          tar -xzf /opt/capacity-circuit.tar.gz
          AGENT_USER=condor ./install.sh
