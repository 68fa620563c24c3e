module "circuit" {
  source  = "../.."
  project = "my-operations" # One in which the cluster's accounts have no role, so they get only what the module grants.
  region  = "us-central1"
  clusters = {
    hpc = {
      project         = "my-project"
      service_account = "hpc-controller@my-project.iam.gserviceaccount.com" # The controller's alone: no nodeset has it.
    }
  }
  readers = [] # Who may run `capacity-circuit pools`, such as "group:hpc-users@example.com".
}
