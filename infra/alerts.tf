# Each of these needs a person. A shortage that delays no job is only on the dashboard.
locals {
  alerts = {
    waiting = {
      title   = "Jobs have waited ${var.alert_open_minutes} minutes for capacity"
      minutes = var.alert_open_minutes
      by      = ["cluster", "nodeset"]
      advice  = "Run `capacity-circuit why NODESET` on the cluster for the cause, and `capacity-circuit alternatives` for other ways to launch it."
    }
    budget = {
      title   = "The budget for alternatives is nearly used"
      minutes = 10
      by      = ["cluster"]
      advice  = "Raise `per_month` under `[budget]` in the agent's config, or jobs will wait instead of using alternatives that cost more."
    }
    problem = {
      title   = "An agent has a problem"
      minutes = 15
      by      = ["cluster"]
      advice  = "Run `capacity-circuit status` on the controller to see it, and `capacity-circuit doctor` for the fix."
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
      filter                  = local.series[each.key]
      duration                = "${each.value.minutes * 60}s"
      comparison              = "COMPARISON_GT"
      threshold_value         = 0.5
      evaluation_missing_data = "EVALUATION_MISSING_DATA_INACTIVE"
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
  depends_on = [time_sleep.metrics]
}

# A threshold cannot miss a series that has never existed, so this one starts from the clusters' names.
locals {
  every_cluster = join(" or ", [for name in keys(var.clusters) : "label_replace(vector(1), \"cluster\", \"${name}\", \"\", \"\")"])
  heartbeats    = "logging_googleapis_com:user_${replace(google_logging_metric.event["heartbeat"].name, "-", "_")}{monitored_resource=\"cloud_run_revision\"}"
}

resource "google_monitoring_alert_policy" "silent" {
  project               = var.project
  display_name          = "${var.prefix}: An agent is silent"
  combiner              = "OR"
  notification_channels = var.notification_channels

  conditions {
    display_name = "An agent is silent, or has never reported"
    condition_prometheus_query_language {
      query    = "(${local.every_cluster}) unless on (cluster) (sum by (cluster) (increase(${local.heartbeats}[5m])) > 0)"
      duration = "600s"
      # On the first apply the metric has no point yet, and Monitoring would refuse the query.
      disable_metric_validation = true
    }
  }
  documentation {
    content   = "Run `systemctl status capacity-circuit` and `capacity-circuit doctor` on the controller."
    mime_type = "text/markdown"
  }
  depends_on = [time_sleep.metrics]
}
