locals {
  checkout = "${path.module}/.."
  files = merge(
    { "main.py" = "functions/main.py", "requirements.txt" = "requirements.txt" },
    { for file in fileset("${local.checkout}/shared", "capacity_circuit/**/*.py") : file => "shared/${file}" },
  )
  functions   = { entries = "on_entry", reports = "on_report" }
  concurrency = 80
  settings = {
    project              = var.project
    database             = google_firestore_database.this.name
    entries_subscription = "${var.prefix}-entries"
    clusters = {
      for name, cluster in local.clusters : name => { project = cluster.project, subscription = "${var.prefix}-agent-${name}" }
    }
  }
}

data "archive_file" "source" {
  type             = "zip"
  output_path      = "${path.root}/.terraform/${var.prefix}-source.zip"
  output_file_mode = "0644"
  dynamic "source" {
    for_each = local.files
    content {
      filename = source.key
      content  = file("${local.checkout}/${source.value}")
    }
  }
}

resource "google_storage_bucket" "source" {
  project                     = var.project
  name                        = "${var.prefix}-source-${data.google_project.this.number}"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = true
  depends_on                  = [google_project_service.api]
}

resource "google_storage_bucket_object" "source" {
  bucket = google_storage_bucket.source.name
  name   = "source-${data.archive_file.source.output_md5}.zip" # A new name is what redeploys the functions.
  source = data.archive_file.source.output_path
}

resource "google_artifact_registry_repository" "images" {
  project       = var.project
  location      = var.region
  repository_id = var.prefix
  format        = "DOCKER"
  depends_on    = [google_project_service.api]
}

resource "google_service_account" "this" {
  for_each     = toset(["build", "entries", "push", "reports"])
  project      = var.project
  account_id   = "${var.prefix}-${each.key}"
  display_name = "capacity-circuit: ${each.key}"
  depends_on   = [google_project_service.api]
}

resource "google_cloudfunctions2_function" "this" {
  for_each = local.functions
  project  = var.project
  location = var.region
  name     = "${var.prefix}-${each.key}"

  build_config {
    runtime           = "python313"
    entry_point       = each.value
    service_account   = google_service_account.this["build"].name
    docker_repository = google_artifact_registry_repository.images.id
    source {
      storage_source {
        bucket = google_storage_bucket.source.name
        object = google_storage_bucket_object.source.name
      }
    }
  }
  service_config {
    service_account_email            = google_service_account.this[each.key].email
    ingress_settings                 = "ALLOW_INTERNAL_ONLY"
    available_memory                 = "1Gi"
    available_cpu                    = "1"
    timeout_seconds                  = 60
    max_instance_request_concurrency = local.concurrency
    max_instance_count               = 3 # Requests in one process share a write; processes contend.
    environment_variables = {
      CAPACITY_CIRCUIT = jsonencode(local.settings)
      THREADS          = tostring(local.concurrency)
    }
  }
  depends_on = [time_sleep.build_grants]
}

resource "google_cloud_run_v2_service_iam_member" "push" {
  for_each = local.functions
  project  = var.project
  location = var.region
  name     = google_cloudfunctions2_function.this[each.key].name
  role     = "roles/run.invoker"
  member   = google_service_account.this["push"].member
}

# The build reads a copy of the source, in a bucket that Google makes during the first deployment.
resource "google_project_iam_member" "build" {
  for_each = {
    "roles/logging.logWriter"    = []
    "roles/storage.objectViewer" = ["gcf-v2-sources-", "gcf-v2-uploads-", "run-sources-", google_storage_bucket.source.name]
  }
  project = var.project
  role    = each.key
  member  = google_service_account.this["build"].member
  dynamic "condition" {
    for_each = length(each.value) > 0 ? [each.value] : []
    content {
      title      = "${var.prefix}-sources"
      expression = join(" || ", [for start in condition.value : "resource.name.startsWith(\"projects/_/buckets/${start}\")"])
    }
  }
  depends_on = [time_sleep.accounts]
}

resource "google_artifact_registry_repository_iam_member" "build" {
  project    = var.project
  location   = var.region
  repository = google_artifact_registry_repository.images.name
  role       = "roles/artifactregistry.writer"
  member     = google_service_account.this["build"].member
  depends_on = [time_sleep.accounts]
}

# A deleted role's id cannot be used again from 7 to 37 days later, so each role has the time in its id.
resource "time_static" "role" {
  for_each = local.projects
}

resource "google_project_iam_custom_role" "operations" {
  for_each    = local.projects
  project     = each.key
  role_id     = "${replace(var.prefix, "-", "_")}_operations_${time_static.role[each.key].unix}"
  title       = "capacity-circuit: read Operations"
  permissions = ["compute.regionOperations.get", "compute.zoneOperations.get"]
  depends_on  = [google_project_service.api]
}

resource "google_project_iam_member" "operations" {
  for_each   = local.projects
  project    = each.key
  role       = google_project_iam_custom_role.operations[each.key].name
  member     = google_service_account.this["entries"].member
  depends_on = [time_sleep.accounts]
}
