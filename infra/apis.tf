resource "google_project_service" "api" {
  for_each = toset([
    "artifactregistry", "cloudbuild", "cloudfunctions", "cloudresourcemanager", "compute", "firestore",
    "iam", "logging", "monitoring", "pubsub", "run", "storage", "workloadidentity",
  ])
  project            = var.project
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

# It must depend on nothing. Otherwise enabling one more API would put off reading it, and
# Terraform would replace all that is named after the project's number.
data "google_project" "this" {
  project_id = var.project
}

# Enabling an API does not make its service agent, and IAM refuses a grant to an account that does not exist.
resource "google_workload_identity_service_agent" "this" {
  for_each   = toset(["logging", "pubsub"])
  parent     = "projects/${data.google_project.this.number}/locations/global/serviceProducers/${each.key}.googleapis.com"
  depends_on = [google_project_service.api]
}
