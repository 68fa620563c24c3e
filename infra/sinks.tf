locals {
  clusters = {
    for name, cluster in var.clusters : name => {
      project         = coalesce(cluster.project, var.project)
      instance_prefix = coalesce(cluster.instance_prefix, "${name}-")
    }
  }
  projects = toset([for cluster in values(local.clusters) : cluster.project])

  # Every failed launch, and our own VMs' successes. It names no error text and no resource type:
  # the classifier judges the first, and the second varies with the method.
  our_instances = join(" OR ", distinct([for cluster in values(local.clusters) : "protoPayload.resourceName:\"/instances/${cluster.instance_prefix}\""]))
  launches = join(" AND ", [
    "log_id(\"cloudaudit.googleapis.com/activity\")",
    "protoPayload.serviceName=\"compute.googleapis.com\"",
    "protoPayload.methodName=~\"compute[.](instances[.](insert|bulkInsert|start|resume)|regionInstances[.]bulkInsert)$\"",
    "(severity>=ERROR OR (operation.last=true AND (${local.our_instances})))",
  ])
  filter      = var.route_resume_logs ? "(${local.launches}) OR (log_id(\"slurm_resume\") AND jsonPayload.message=~\"(Marking|Resetting) nodes\")" : local.launches
  destination = "pubsub.googleapis.com/projects/${var.project}/topics/${google_pubsub_topic.source["entries"].name}"
  sink_writers = merge(
    { for project, sink in google_logging_project_sink.launches : project => sink.writer_identity },
    { for sink in google_logging_folder_sink.launches : "folder" => sink.writer_identity },
  )
}

resource "google_logging_project_sink" "launches" {
  for_each               = var.folder == null ? local.projects : toset([])
  project                = each.key
  name                   = var.prefix
  destination            = local.destination
  filter                 = local.filter
  unique_writer_identity = true
}

resource "google_logging_folder_sink" "launches" {
  count            = var.folder == null ? 0 : 1
  folder           = var.folder
  name             = var.prefix
  destination      = local.destination
  filter           = local.filter
  include_children = true
}

resource "google_pubsub_topic_iam_member" "sink" {
  for_each   = local.sink_writers
  project    = var.project
  topic      = google_pubsub_topic.source["entries"].name
  role       = "roles/pubsub.publisher"
  member     = each.value
  depends_on = [time_sleep.accounts, time_sleep.sink_writers]
}
