# Each sender has a topic, a subscription and a dead-letter topic of its own, so the way that a message
# came says who sent it, even when it is sent again.
locals {
  sources      = merge({ entries = "entries" }, { for name in keys(var.clusters) : "agent-${name}" => "reports" })
  pubsub_agent = "serviceAccount:service-${data.google_project.this.number}@gcp-sa-pubsub.iam.gserviceaccount.com"
}

resource "google_pubsub_topic" "source" {
  for_each   = local.sources
  project    = var.project
  name       = "${var.prefix}-${each.key}"
  depends_on = [google_project_service.api]
}

resource "google_pubsub_subscription" "push" {
  for_each                   = local.sources
  project                    = var.project
  name                       = "${var.prefix}-${each.key}"
  topic                      = google_pubsub_topic.source[each.key].id
  ack_deadline_seconds       = 60
  message_retention_duration = "86400s"

  push_config {
    push_endpoint = google_cloudfunctions2_function.this[each.value].service_config[0].uri
    oidc_token {
      service_account_email = google_service_account.this["push"].email
      audience              = google_cloudfunctions2_function.this[each.value].service_config[0].uri
    }
  }
  expiration_policy {
    ttl = "" # Otherwise 31 days with no stockout would delete it.
  }
  retry_policy {
    minimum_backoff = "5s"
    maximum_backoff = "300s"
  }
  dead_letter_policy {
    dead_letter_topic     = google_pubsub_topic.dead[each.key].id
    max_delivery_attempts = 20
  }
  depends_on = [google_cloud_run_v2_service_iam_member.push, google_service_account_iam_member.push_tokens]
}

resource "google_pubsub_topic" "dead" {
  for_each   = local.sources
  project    = var.project
  name       = "${var.prefix}-${each.key}.dead"
  depends_on = [google_project_service.api]
}

resource "google_pubsub_subscription" "dead" {
  for_each                   = local.sources
  project                    = var.project
  name                       = "${var.prefix}-${each.key}.dead"
  topic                      = google_pubsub_topic.dead[each.key].id
  ack_deadline_seconds       = 300
  message_retention_duration = "604800s"
  expiration_policy {
    ttl = ""
  }
}

# Pub/Sub moves a dead letter as itself, and needs a right at each end.
resource "google_pubsub_topic_iam_member" "dead" {
  for_each   = local.sources
  project    = var.project
  topic      = google_pubsub_topic.dead[each.key].name
  role       = "roles/pubsub.publisher"
  member     = local.pubsub_agent
  depends_on = [time_sleep.accounts]
}

resource "google_pubsub_subscription_iam_member" "dead" {
  for_each     = local.sources
  project      = var.project
  subscription = google_pubsub_subscription.push[each.key].name
  role         = "roles/pubsub.subscriber"
  member       = local.pubsub_agent
  depends_on   = [time_sleep.accounts]
}

resource "google_service_account_iam_member" "push_tokens" {
  service_account_id = google_service_account.this["push"].name
  role               = "roles/iam.serviceAccountTokenCreator"
  member             = local.pubsub_agent
  depends_on         = [time_sleep.accounts]
}
