# A module for a Cluster Toolkit blueprint. gcluster copies only a module's own folder, so a blueprint names
# build/toolkit, where `make toolkit` puts these files together with the bundle and ./cloud.

locals {
  # The controller's default: the first ten letters and digits of the deployment's name, from its first letter on.
  default_name = substr(join("", regexall("[a-z0-9]", try(regex("[a-z].*", lower(var.deployment_name)), ""))), 0, 10)
  cluster      = coalesce(var.slurm_cluster_name, local.default_name)

  bundle   = "${path.module}/capacity-circuit.tar.gz"
  checksum = filesha256(local.bundle)

  defaults = {
    cluster        = local.cluster
    state_dir      = "/var/spool/slurm/capacity-circuit" # A new controller keeps this disk, and a backup shares it.
    toolkit_config = "/slurm/scripts/config.yaml"
  }
  top = [for key, value in local.defaults : "${key} = ${jsonencode(value)}" if !can(regex("(?m)^[ \\t]*${key}[ \\t]*=", var.config))]

  # The site may have a [cloud] table already, for shared_evidence. Our keys then go at its start.
  cloud_header = "(?m)^[ \\t]*\\[cloud\\].*$"
  with_header  = can(regex(local.cloud_header, var.config)) ? var.config : "${var.config}\n[cloud]"
  with_cloud   = var.enable_cloud ? replace(local.with_header, "/${local.cloud_header}/", module.cloud[0].agent_config[local.cluster]) : var.config

  # Terraform handles only the secret's name. The controller fetches the URL, so neither the state nor a bucket has it.
  secret_parts   = try(regex("^(?:projects/(?P<project>[a-z0-9.:-]+)/secrets/)?(?P<name>[A-Za-z0-9_-]+)$", var.webhook_secret), null)
  has_secret     = local.secret_parts != null
  secret_name    = local.has_secret ? local.secret_parts.name : ""
  secret_project = local.has_secret ? coalesce(local.secret_parts.project, var.project_id) : ""
  webhook_file   = "/etc/capacity-circuit/webhook"

  # The site may have a [notify] table already too, for a command.
  notify_header      = "(?m)^[ \\t]*\\[[ \\t]*notify[ \\t]*\\].*$"
  with_notify_header = can(regex(local.notify_header, local.with_cloud)) ? local.with_cloud : "${local.with_cloud}\n[notify]"
  with_webhook       = local.has_secret ? replace(local.with_notify_header, "/${local.notify_header}/", "[notify]\nwebhook_file = ${jsonencode(local.webhook_file)}") : local.with_cloud

  machines = {
    controller = {
      site_script    = var.controller_startup_script
      config         = join("\n", concat(local.top, [local.with_webhook]))
      secret_name    = local.secret_name
      secret_project = local.secret_project
      webhook_file   = local.webhook_file
    }
    login = { site_script = var.login_startup_script, config = "", secret_name = "", secret_project = "", webhook_file = "" }
  }
  download = {
    url      = "gs://${google_storage_bucket_object.bundle.bucket}/${google_storage_bucket_object.bundle.name}"
    checksum = local.checksum
  }
  # Every value is in base64, so that the shell cannot take any of it for a command.
  scripts = {
    for machine, values in local.machines : machine => join("\n", concat(
      ["#!/bin/bash"],
      [for name, value in merge(values, local.download) : "${name}=${base64encode(value)}"],
      [file("${path.module}/startup.sh")],
    ))
  }
}

resource "google_storage_bucket" "bundle" {
  project                     = var.project_id
  name                        = "capacity-circuit-bundle-${substr(sha256("${var.project_id}/${var.deployment_name}/${local.cluster}"), 0, 16)}"
  location                    = var.region
  labels                      = var.labels
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = true
}

resource "google_storage_bucket_object" "bundle" {
  bucket = google_storage_bucket.bundle.name
  name   = "capacity-circuit-${substr(local.checksum, 0, 16)}.tar.gz"
  source = local.bundle
}

# One binding for all, since accounts that the same blueprint makes are not known when Terraform plans.
resource "google_storage_bucket_iam_binding" "viewers" {
  bucket  = google_storage_bucket.bundle.name
  role    = "roles/storage.objectViewer"
  members = concat(formatlist("serviceAccount:%s", compact([var.service_account_email])), var.bucket_viewers)
}

resource "google_secret_manager_secret_iam_member" "webhook" {
  count     = local.has_secret ? 1 : 0
  project   = local.secret_project
  secret_id = local.secret_name
  role      = "roles/secretmanager.secretAccessor"
  member    = "serviceAccount:${coalesce(var.service_account_email, "none")}"
  lifecycle {
    precondition {
      condition     = var.service_account_email != null && !can(regex("@(developer|appspot)[.]gserviceaccount[.]com$", var.service_account_email))
      error_message = "webhook_secret needs the controller to have a service account of its own. Nodes share the default one, so any job could read the URL. Add a service-account module, and put it in `use` both here and on the controller."
    }
  }
}

module "cloud" {
  source                = "./cloud/infra"
  count                 = var.enable_cloud ? 1 : 0
  project               = coalesce(var.cloud_project, var.project_id)
  region                = var.region
  prefix                = var.cloud_prefix
  clusters              = { (local.cluster) = { project = var.project_id, service_account = var.service_account_email } }
  readers               = var.readers
  notification_channels = var.notification_channels
  alert_open_minutes    = var.alert_open_minutes
  deletion_protection   = false # A database that outlived `gcluster destroy` would fail the next deploy.
}
