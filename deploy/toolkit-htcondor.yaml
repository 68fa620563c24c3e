# For a Cluster Toolkit blueprint. Beside the blueprint, put capacity-circuit.tar.gz, which `make bundle` writes, and:
#   capacity-circuit htcondor-file linux-shutdown > linux-shutdown.sh
#   capacity-circuit htcondor-file windows-shutdown > windows-shutdown.ps1
# Then add these settings to your own modules. The ids of the other modules are examples, so put in your own.
- id: execute_point
  source: community/modules/compute/htcondor-execute-point
  settings:
    metadata:
      shutdown-script: $(file(ghpc_stage("linux-shutdown.sh")))
      windows-shutdown-script-ps1: $(file(ghpc_stage("windows-shutdown.ps1")))

- id: access_point
  source: community/modules/scheduler/htcondor-access-point
  # Take your htcondor-pool-secrets module out of `use` here, or gcluster refuses the blueprint. It is named below.
  use: [network, service_accounts, setup, central_manager, execute_point]
  settings:
    # Do not set autoscaler_runner: that would take the Toolkit's autoscaler from every group.
    access_point_runner:
      - $(secrets.access_point_runner)   # Of your htcondor-pool-secrets module. Add your own runners after it.
      - type: data
        source: $(ghpc_stage("capacity-circuit.tar.gz"))
        destination: /opt/capacity-circuit.tar.gz
      # Execute points can read every runner, so put no webhook's URL here. See docs/notifications.md.
      - type: data
        destination: /etc/capacity-circuit/config.toml
        content: |
          cluster = "htcondor"
          scheduler = "htcondor"
          project = "$(vars.project_id)"
          state_dir = "/var/lib/condor/spool/capacity-circuit"   # on the disk that is kept

          [sizing]

          [nodesets.$(execute_point.mig_id)]    # a group that is not listed is left to the Toolkit
          region = "$(vars.region)"
          zones = ["us-central1-a"]
          cpus = 4
          memory = 15200
          spot = false
          max_size = 20
      - type: data
        destination: /opt/install-capacity-circuit.sh
        content: |
          set -e
          # Or condor_preen would delete the state folder.
          echo 'VALID_SPOOL_FILES = \$(VALID_SPOOL_FILES) capacity-circuit' > /etc/condor/config.d/90-capacity-circuit-spool
          command -v python3.11 || dnf install -y python3.11 || echo "The installer will look for another Python."
          work=`mktemp -d`
          trap 'rm -rf "$work"' EXIT
          cd "$work"
          tar -xzf /opt/capacity-circuit.tar.gz
          AGENT_USER=condor ./install.sh
          capacity-circuit htcondor-file retry-transform > retry
          install -m 644 retry /etc/condor/config.d/90-capacity-circuit-retry
          systemctl reload condor   # HTCondor 23 denies root's condor_reconfig.
          capacity-circuit htcondor-file autoscaler-guard > guard
          install -D -m 644 guard /etc/systemd/system/htcondor-autoscaler@.service.d/capacity-circuit.conf
          systemctl daemon-reload
      # The install waits until the Toolkit's start-up has ended, so its failure cannot stop that.
      # To see how it went: systemctl status capacity-circuit-install
      - type: shell
        destination: start-capacity-circuit-install.sh
        content: |
          #!/bin/bash
          systemd-run --no-block --remain-after-exit --unit=capacity-circuit-install \
            --property=Type=oneshot --property=After=google-startup-scripts.service \
            /bin/bash /opt/install-capacity-circuit.sh || echo "capacity-circuit will not be installed." >&2
