output "agent_config" {
  description = "For each cluster, the section to add to its agent's config."
  value = {
    for name in keys(var.clusters) : name => <<-TOML
      [cloud]
      project = "${var.project}"
      database = "${google_firestore_database.this.name}"
      topic = "${google_pubsub_topic.source["agent-${name}"].name}"
    TOML
  }
}

output "console_links" {
  description = "Where to watch it in the Cloud Console."
  value = {
    alerts    = "https://console.cloud.google.com/monitoring/alerting?project=${var.project}"
    circuits  = "https://console.cloud.google.com/firestore/databases/${google_firestore_database.this.name}/data/panel/circuits?project=${var.project}"
    dashboard = "https://console.cloud.google.com/monitoring/dashboards/builder/${basename(google_monitoring_dashboard.circuits.id)}?project=${var.project}"
    logs      = "https://console.cloud.google.com/logs/query;query=${replace(urlencode(local.our_logs), "+", "%20")}?project=${var.project}"
  }
}
