locals {
  our_logs = "resource.type=\"cloud_run_revision\" AND resource.labels.service_name=~\"^${var.prefix}-(entries|reports)$\""
  # One counter for each sort of entry that the functions log, with these of its fields as labels.
  events = {
    alternative = ["cluster", "nodeset", "alternative"]
    budget      = ["cluster"]
    exclusion   = ["cluster", "nodeset", "cause", "since"]
    failure     = ["cluster", "nodeset", "cause", "zone"]
    heartbeat   = ["cluster"]
    pool        = ["pool", "state", "since", "seen_by"]
    problem     = ["cluster"]
    probe       = ["cluster", "nodeset"]
    stranded    = ["cluster", "partition"]
    transition  = ["circuit", "state"]
    waiting     = ["cluster", "nodeset"]
  }
  # The numbers in each cluster's summary entry.
  figures = toset(["waiting", "saved", "spent", "committed", "budget"])
  metrics = merge(
    { for event, metric in google_logging_metric.event : event => metric.name },
    { for figure, metric in google_logging_metric.figure : "summary-${figure}" => metric.name },
  )
  series = merge(
    {
      for key, name in local.metrics :
      key => "metric.type=\"logging.googleapis.com/user/${name}\" AND resource.type=\"cloud_run_revision\""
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

# A log-based metric cannot be a gauge. The mean of a distribution does as well, and is exact whatever the buckets.
resource "google_logging_metric" "figure" {
  for_each         = local.figures
  project          = var.project
  name             = "${var.prefix}-summary-${each.key}"
  filter           = "${local.our_logs} AND jsonPayload.event=\"summary\" AND jsonPayload.${each.key}>=0"
  value_extractor  = "EXTRACT(jsonPayload.${each.key})"
  label_extractors = { cluster = "EXTRACT(jsonPayload.cluster)" }
  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "DISTRIBUTION"
    labels {
      key = "cluster"
    }
  }
  bucket_options {
    explicit_buckets {
      bounds = [1]
    }
  }
  depends_on = [google_project_service.api]
}
