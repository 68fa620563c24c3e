# All that an agent is given: it reads the one database, and publishes to its own topic.
resource "google_project_iam_member" "agents" {
  for_each = var.clusters
  project  = var.project
  role     = "roles/datastore.viewer"
  member   = "serviceAccount:${each.value.service_account}"
  condition {
    title      = "${var.prefix}-agent-${each.key}" # One binding each, even if clusters share an account.
    expression = local.only_our_database
  }
}

resource "google_pubsub_topic_iam_member" "agents" {
  for_each = var.clusters
  project  = var.project
  topic    = google_pubsub_topic.source["agent-${each.key}"].name
  role     = "roles/pubsub.publisher"
  member   = "serviceAccount:${each.value.service_account}"
}
