# For a Cluster Toolkit blueprint. Put capacity-circuit.tar.gz, which `make bundle` writes, beside the blueprint.
# Then add the first two modules to the deployment group, and the settings to your controller's module.
- id: controller_script
  source: modules/scripts/startup-script
  settings:
    runners:
      # A controller has one start-up script. If you have one already, make it the first runner here:
      # - {type: shell, destination: site.sh, source: $(ghpc_stage("site.sh"))}
      - type: data
        source: $(ghpc_stage("capacity-circuit.tar.gz"))
        destination: /opt/capacity-circuit.tar.gz
      - type: data
        destination: /etc/capacity-circuit/config.toml
        content: |
          cluster = "hpc"                     # your slurm_cluster_name
          toolkit_config = "/slurm/scripts/config.yaml"
          state_dir = "/var/spool/slurm/capacity-circuit"   # on the disk that a new controller keeps, and a backup shares
          observe_only = true                 # remove this after the first week

          [[nodesets.a100.alternatives]]      # for your nodeset a100, tried in this order
          zones = ["us-central1-c", "us-central1-f"]

          [[nodesets.a100.alternatives]]
          machine_type = "a2-ultragpu-1g"
          after = "10m"
          max_nodes = 8
      - type: shell
        destination: install-capacity-circuit.sh
        content: |
          #!/bin/bash
          # If this script failed or hung, the Toolkit would never start Slurm. So a failure is only told.
          log=/var/log/capacity-circuit-install.log
          if ! { cd "`mktemp -d`" && tar -xzf /opt/capacity-circuit.tar.gz && timeout 600 ./install.sh; } >$log 2>&1; then
            mkdir -p /etc/motd.d
            echo "capacity-circuit was NOT installed, and Slurm runs without it. See $log" | tee /etc/motd.d/capacity-circuit
            cat $log
          fi
          exit 0

- id: login_script
  source: modules/scripts/startup-script
  settings:
    runners:
      - type: data
        source: $(ghpc_stage("capacity-circuit.tar.gz"))
        destination: /opt/capacity-circuit.tar.gz
      - type: shell
        destination: install-capacity-circuit.sh
        content: |
          #!/bin/bash
          # If this script failed or hung, the Toolkit would never start Slurm. So a failure is only told.
          log=/var/log/capacity-circuit-install.log
          if ! { cd "`mktemp -d`" && tar -xzf /opt/capacity-circuit.tar.gz && timeout 600 ./install.sh --client; } >$log 2>&1; then
            mkdir -p /etc/motd.d
            echo "capacity-circuit was NOT installed, and Slurm runs without it. See $log" | tee /etc/motd.d/capacity-circuit
            cat $log
          fi
          exit 0

- id: slurm_controller
  source: community/modules/scheduler/schedmd-slurm-gcp-v6-controller
  settings:
    controller_startup_script: $(controller_script.startup_script)
    controller_startup_scripts_timeout: 900
    login_startup_scripts_timeout: 900
    login_startup_script: $(login_script.startup_script)
