locals {
  our_logs = "resource.type=\"cloud_run_revision\" AND resource.labels.service_name=~\"^${var.prefix}-(entries|reports)$\""
  # One counter for each sort of entry that the functions log, with these of its fields as labels.
  events = {
    exclusion  = ["cluster", "nodeset", "cause", "since"]
    failure    = ["cluster", "nodeset", "cause", "zone"]
    heartbeat  = ["cluster"]
    probe      = ["cluster", "nodeset"]
    stranded   = ["cluster", "partition"]
    transition = ["circuit", "state"]
  }
  series = merge(
    {
      for event, metric in google_logging_metric.event :
      event => "metric.type=\"logging.googleapis.com/user/${metric.name}\" AND resource.type=\"cloud_run_revision\""
    },
    {
      dead = join(" AND ", [
        "metric.type=\"pubsub.googleapis.com/subscription/num_undelivered_messages\"",
        "resource.type=\"pubsub_subscription\"",
        "resource.label.subscription_id=monitoring.regex.full_match(\"${var.prefix}-.*[.]dead\")",
      ])
    },
  )
}

resource "google_logging_metric" "event" {
  for_each         = local.events
  project          = var.project
  name             = "${var.prefix}-${each.key}"
  filter           = "${local.our_logs} AND jsonPayload.event=\"${each.key}\""
  label_extractors = { for label in each.value : label => "EXTRACT(jsonPayload.${label})" }
  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "INT64"
    dynamic "labels" {
      for_each = each.value
      content {
        key = labels.value
      }
    }
  }
  depends_on = [google_project_service.api]
}
