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
  # One distribution for each number in an entry that the dashboard shows, with these of its fields as labels.
  figures = merge(
    { for field in ["waiting", "saved", "spent", "committed", "budget"] : "summary-${field}" => ["cluster"] },
    {
      account-spent       = ["cluster", "account"]
      alternative-nodes   = ["cluster", "nodeset", "alternative"]
      exclusion-nodes     = ["cluster", "nodeset", "cause"]
      pool-minutes        = ["pool", "state"]
      pool-pools          = ["pool"]
      stranded-partitions = ["cluster", "partition"]
      waiting-jobs        = ["cluster", "nodeset"]
    },
  )
  metrics = merge(
    { for event, metric in google_logging_metric.event : event => metric.name },
    { for figure, metric in google_logging_metric.figure : figure => metric.name },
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
  name             = "${var.prefix}-${each.key}"
  filter           = "${local.our_logs} AND jsonPayload.event=\"${split("-", each.key)[0]}\" AND jsonPayload.${split("-", each.key)[1]}>=0"
  value_extractor  = "EXTRACT(jsonPayload.${split("-", each.key)[1]})"
  label_extractors = { for label in each.value : label => "EXTRACT(jsonPayload.${label})" }
  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "DISTRIBUTION"
    dynamic "labels" {
      for_each = each.value
      content {
        key = labels.value
      }
    }
  }
  bucket_options {
    explicit_buckets {
      bounds = [1]
    }
  }
  depends_on = [google_project_service.api]
}

moved {
  from = google_logging_metric.figure["waiting"]
  to   = google_logging_metric.figure["summary-waiting"]
}

moved {
  from = google_logging_metric.figure["saved"]
  to   = google_logging_metric.figure["summary-saved"]
}

moved {
  from = google_logging_metric.figure["spent"]
  to   = google_logging_metric.figure["summary-spent"]
}

moved {
  from = google_logging_metric.figure["committed"]
  to   = google_logging_metric.figure["summary-committed"]
}

moved {
  from = google_logging_metric.figure["budget"]
  to   = google_logging_metric.figure["summary-budget"]
}
