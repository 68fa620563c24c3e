# For a Cluster Toolkit blueprint. Beside the blueprint, pack this checkout:
#   git -C capacity-circuit archive -o "$PWD/capacity-circuit.tar.gz" HEAD
# Then add the first module to the deployment group, and the settings to your controller's module.
- id: capacity_circuit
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
          command -v python3.11 || python3 -c 'import tomllib' || dnf install -y python3.11
          mkdir -p /opt/capacity-circuit-source
          tar -xzf /opt/capacity-circuit.tar.gz -C /opt/capacity-circuit-source
          # For the cloud, add: --cloud-project PROJECT
          /opt/capacity-circuit-source/deploy/install.sh || echo "capacity-circuit is NOT installed" >&2

- id: slurm_controller
  source: community/modules/scheduler/schedmd-slurm-gcp-v6-controller
  settings:
    controller_startup_script: $(capacity_circuit.startup_script)
    controller_startup_scripts_timeout: 900
