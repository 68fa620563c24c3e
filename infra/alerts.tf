locals {
  alerts = {
    exclusion = {
      title   = "A circuit has been open for ${var.alert_open_minutes} minutes"
      minutes = var.alert_open_minutes
      by      = ["cluster", "nodeset"]
      advice  = "Run `capacity-circuit why NODESET` on the cluster for the cause, and whether waiting will help."
    }
    stranded = {
      title   = "A partition has no capacity left"
      minutes = 10
      by      = ["cluster", "partition"]
      advice  = "Every nodeset of the partition is out. Add one in another zone, or with another machine type."
    }
    heartbeat = {
      title   = "An agent is silent"
      minutes = 10
      by      = ["cluster"]
      advice  = "Run `systemctl status capacity-circuit` and `capacity-circuit doctor` on the controller."
    }
    dead = {
      title   = "There are dead letters"
      minutes = 5
      by      = []
      advice  = "Read the functions' errors, fix the cause, and run `capacity-circuit dead-letters --project ${var.project} --prefix ${var.prefix} --resend`."
    }
  }
}

resource "google_monitoring_alert_policy" "this" {
  for_each              = local.alerts
  project               = var.project
  display_name          = "${var.prefix}: ${each.value.title}"
  combiner              = "OR"
  notification_channels = var.notification_channels

  conditions {
    display_name = each.value.title
    condition_threshold {
      filter   = local.series[each.key]
      duration = "${each.value.minutes * 60}s"
      # A counter of log entries may go to zero or have no data. For heartbeats, both mean silence.
      comparison              = each.key == "heartbeat" ? "COMPARISON_LT" : "COMPARISON_GT"
      threshold_value         = 0.5
      evaluation_missing_data = each.key == "heartbeat" ? "EVALUATION_MISSING_DATA_ACTIVE" : "EVALUATION_MISSING_DATA_INACTIVE"
      aggregations {
        alignment_period     = "300s"
        per_series_aligner   = each.key == "dead" ? "ALIGN_MAX" : "ALIGN_SUM"
        cross_series_reducer = "REDUCE_SUM"
        group_by_fields      = [for label in each.value.by : "metric.label.${label}"]
      }
    }
  }
  documentation {
    content   = each.value.advice
    mime_type = "text/markdown"
  }
  # A new metric takes minutes to be usable, and so do the functions that these wait for.
  depends_on = [google_pubsub_subscription.push]
}
