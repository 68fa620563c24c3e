# Google accepts these before they can be used, and offers nothing to poll. Each wait is made again
# only when what it waits for changes.

resource "time_sleep" "accounts" {
  create_duration = "60s"
  triggers        = { for name, account in google_service_account.this : name => account.email }
  depends_on      = [google_workload_identity_service_agent.this]
}

resource "time_sleep" "sink_writers" {
  create_duration = "60s"
  triggers        = local.sink_writers
}

resource "time_sleep" "build_grants" {
  create_duration = "120s"
  triggers        = { account = google_service_account.this["build"].email }
  depends_on      = [google_artifact_registry_repository_iam_member.build, google_project_iam_member.build]
}

resource "time_sleep" "metrics" {
  create_duration = "600s"
  triggers        = local.metrics
}
