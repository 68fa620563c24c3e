# For a Cluster Toolkit blueprint. Beside the blueprint, pack this checkout:
#   git -C capacity-circuit archive -o "$PWD/capacity-circuit.tar.gz" HEAD
# Copy the controller module's etc/slurm.conf.tpl there too, and put the resume program in front of the Toolkit's:
#   echo ResumeProgram=/etc/capacity-circuit/resume >> slurm.conf.tpl
# Then add the first module to the deployment group, and the settings to your controller's module.
- id: capacity_circuit
  source: modules/scripts/startup-script
  settings:
    runners:
      - type: data
        source: $(ghpc_stage("capacity-circuit.tar.gz"))
        destination: /opt/capacity-circuit.tar.gz
      - type: data
        destination: /etc/capacity-circuit/config.toml
        content: |
          cluster = "hpc"                     # your slurm_cluster_name
          toolkit_config = "/slurm/scripts/config.yaml"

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
          chmod -R a+rX /etc/capacity-circuit
          command -v python3.11 || python3 -c 'import tomllib' || dnf install -y python3.11
          mkdir -p /opt/capacity-circuit-source
          tar -xzf /opt/capacity-circuit.tar.gz -C /opt/capacity-circuit-source
          /opt/capacity-circuit-source/deploy/install.sh || echo "capacity-circuit is NOT installed" >&2

- id: slurm_controller
  source: community/modules/scheduler/schedmd-slurm-gcp-v6-controller
  settings:
    slurm_conf_tpl: $(ghpc_stage("slurm.conf.tpl"))
    controller_startup_script: $(capacity_circuit.startup_script)
    controller_startup_scripts_timeout: 900
