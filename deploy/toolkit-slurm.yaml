# A whole blueprint, for Cluster Toolkit v1.93.0 or newer. After `make toolkit`, from the top of the checkout:
#   gcluster deploy deploy/toolkit-slurm.yaml --vars project_id=PROJECT
blueprint_name: capacity-circuit

vars:
  project_id: my-project
  deployment_name: hpc
  slurm_cluster_name: hpc
  region: us-central1
  zone: us-central1-a

deployment_groups:
  - group: primary
    modules:
      - id: capacity_circuit
        source: ./build/toolkit
        use: [controller_account]
        settings:
          config: |
            observe_only = true   # Remove this to let the agent act.

            [alternatives]
            allow = ["zones", "machines", "on-demand"]

            [budget]
            per_month = 500
            assume_time_limit = "24h"   # For a job that has none, as the partition below allows.
          # To be notified, keep the webhook's URL in Secret Manager. Every node can read `config`.
          # webhook_secret: capacity-circuit-webhook
          # The cloud half needs a second project, since the controller can act as any account of this one.
          # enable_cloud: true
          # cloud_project: my-operations
        # outputs: [console_links]

      # Without these two, every machine has the default Compute account, and any job could speak as the agent.
      - id: controller_account
        source: modules/project/service-account
        settings:
          name: controller
          project_roles:
            - compute.instanceAdmin.v1
            - iam.serviceAccountUser
            - logging.logWriter
            - monitoring.metricWriter
            - storage.objectViewer

      - id: node_account
        source: modules/project/service-account
        settings:
          name: node
          project_roles: [logging.logWriter, monitoring.metricWriter, storage.objectViewer]

      - id: network
        source: modules/network/vpc

      - id: nodeset
        source: community/modules/compute/schedmd-slurm-gcp-v6-nodeset
        use: [network, node_account]
        settings:
          machine_type: c2-standard-60
          node_count_dynamic_max: 20
          enable_placement: false

      - id: partition
        source: community/modules/compute/schedmd-slurm-gcp-v6-partition
        use: [nodeset]
        settings:
          partition_name: compute
          is_default: true

      - id: login
        source: community/modules/scheduler/schedmd-slurm-gcp-v6-login
        use: [network, node_account]

      - id: controller
        source: community/modules/scheduler/schedmd-slurm-gcp-v6-controller
        use: [network, partition, login, controller_account]
        settings:
          enable_slurm_auth: true   # Only for a new cluster: changing it breaks one that is running.
          # Named here, since with `use` an earlier module's script would take the place of the install.
          # Give your own scripts to capacity_circuit, which runs them first.
          controller_startup_script: $(capacity_circuit.controller_startup_script)
          login_startup_script: $(capacity_circuit.login_startup_script)
