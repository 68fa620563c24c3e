module "circuit" {
  source  = "../.."
  project = "hpc-operations"
  region  = "us-central1"
  folder  = "123456789012" # Leave it out for a sink in each project.
  clusters = {
    training = {
      project         = "ml-training"
      service_account = "controller@ml-training.iam.gserviceaccount.com"
    }
    genomics = {
      project         = "genomics-htc"
      service_account = "access-point@genomics-htc.iam.gserviceaccount.com"
      instance_prefix = "htcondor-"
    }
  }
  notification_channels = ["projects/hpc-operations/notificationChannels/1234"]
}
