# A whole Cluster Toolkit blueprint. After `make toolkit`, from the top of the checkout:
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
            allow = ["zones", "machines"]

            [budget]
            per_month = 500
          enable_cloud: true
        outputs: [console_links]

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
        use: [network, partition, login, controller_account, capacity_circuit]
