module "circuit" {
  source  = "../.."
  project = "my-project"
  region  = "us-central1"
  clusters = {
    hpc = { service_account = "hpc-controller@my-project.iam.gserviceaccount.com" }
  }
}
