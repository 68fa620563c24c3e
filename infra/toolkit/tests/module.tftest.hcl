# Run in what `make toolkit` builds. Google's provider supplies its real schema, and makes nothing.
mock_provider "google" {
  mock_data "google_project" {
    defaults = { number = "1234" }
  }
  mock_resource "google_service_account" {
    defaults = {
      email  = "another@lab-project.iam.gserviceaccount.com"
      member = "serviceAccount:another@lab-project.iam.gserviceaccount.com"
      name   = "projects/lab-project/serviceAccounts/another@lab-project.iam.gserviceaccount.com"
    }
  }
  mock_resource "google_logging_project_sink" {
    defaults = { writer_identity = "serviceAccount:sink@gcp-sa-logging.iam.gserviceaccount.com" }
  }
}

mock_provider "time" {}

variables {
  project_id      = "lab-project"
  region          = "us-central1"
  deployment_name = "2nd-HPC_cluster-east"
}

run "alone" {
  variables {
    slurm_cluster_name        = "hpc"
    controller_startup_script = "echo 'the controller'\"'\"'s $(own) `script`' > /var/lib/site-ran; exit $${SITE_STATUS:-0}"
    login_startup_script      = "#!/bin/sh\necho login > /var/lib/site-ran"
    config                    = <<-TOML
      # '"$(touch /var/lib/escaped)`touch /var/lib/escaped` é
      [budget]
      per_month = 500
    TOML
  }
  assert {
    condition     = length(module.cloud) == 0 && google_storage_bucket.bundle.public_access_prevention == "enforced"
    error_message = "The cloud half comes only when asked for, and the bundle is never public."
  }
}

run "cloud" {
  variables {
    enable_cloud          = true
    cloud_project         = "lab-operations"
    webhook_secret        = "projects/lab-secrets/secrets/chat"
    service_account_email = "controller@lab-project.iam.gserviceaccount.com"
    bucket_viewers        = ["serviceAccount:login@lab-project.iam.gserviceaccount.com"]
    config                = "[alternatives]\nallow = [\"zones\"]"
  }
  assert {
    condition     = google_storage_bucket_iam_binding.viewers.members == toset([for name in ["controller", "login"] : "serviceAccount:${name}@lab-project.iam.gserviceaccount.com"])
    error_message = "The controller and the login nodes have to be able to download the bundle."
  }
  assert {
    condition = [for grant in google_secret_manager_secret_iam_member.webhook : [grant.project, grant.secret_id, grant.role, grant.member]] == [
      ["lab-secrets", "chat", "roles/secretmanager.secretAccessor", "serviceAccount:controller@lab-project.iam.gserviceaccount.com"]
    ]
    error_message = "Only the controller may read the webhook's secret."
  }
}

run "own_keys" {
  variables {
    enable_cloud          = true
    cloud_project         = "lab-operations"
    webhook_secret        = "chat"
    service_account_email = "controller@lab-project.iam.gserviceaccount.com"
    config                = "state_dir = \"/kept\"\n[cloud] # ours\nshared_evidence = false\n[notify] # no webhook = here\ncommand = \"tell --webhook=ops\"\n[budget]\nper_month = 5"
  }
}

run "own_webhook_file" {
  variables {
    config = "[notify]\nwebhook_file = \"/etc/site/webhook\""
  }
}

run "cloud_in_the_clusters_project_is_warned_of" {
  command = plan
  variables {
    enable_cloud          = true
    service_account_email = "controller@lab-project.iam.gserviceaccount.com"
  }
  expect_failures = [check.cloud_project]
}

run "cloud_in_the_clusters_project_by_choice" {
  command = plan
  variables {
    enable_cloud          = true
    cloud_project         = "lab-project"
    service_account_email = "controller@lab-project.iam.gserviceaccount.com"
  }
}

run "secret_with_no_account" {
  command = plan
  variables {
    webhook_secret = "chat"
  }
  expect_failures = [google_secret_manager_secret_iam_member.webhook]
}

run "secret_with_the_account_that_nodes_share" {
  command = plan
  variables {
    webhook_secret        = "chat"
    service_account_email = "1234-compute@developer.gserviceaccount.com"
  }
  expect_failures = [google_secret_manager_secret_iam_member.webhook]
}

run "bad_variables" {
  command = plan
  variables {
    bucket_viewers     = ["allUsers"]
    enable_cloud       = true
    cloud_project      = "lab-operations"
    slurm_cluster_name = "hpc\"; reboot"
  }
  expect_failures = [var.bucket_viewers, var.service_account_email, var.slurm_cluster_name]
}
