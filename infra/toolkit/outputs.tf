output "console_links" {
  description = "With enable_cloud: where to watch it in the Cloud Console."
  value       = one(module.cloud[*].console_links)
}

output "controller_startup_script" {
  description = "Runs the site's own script, and then installs the agent."
  value       = local.scripts.controller
  depends_on  = [google_storage_bucket_iam_binding.viewers, google_secret_manager_secret_iam_member.webhook]

  precondition {
    condition     = !local.config_has_webhook
    error_message = "config has a webhook's URL, and every node can read config. Remove the URL, even from a comment. Put it in Secret Manager, and name that secret in webhook_secret."
  }
  precondition {
    condition     = !local.config_is_not_toml
    error_message = "config is not TOML. Write each setting as key = value, with text in quotes and a comma between the items of a list."
  }
  precondition {
    condition     = !local.config_has_cluster
    error_message = "Remove cluster from config. The module fills it in from slurm_cluster_name."
  }
  precondition {
    condition     = !local.secret_is_malformed
    error_message = "webhook_secret must name a secret in Secret Manager, as NAME or projects/PROJECT/secrets/NAME. It is not the URL itself."
  }
  precondition {
    condition     = !local.config_clashes_with_secret
    error_message = "With webhook_secret, the module adds webhook_file to config's [notify] table. Remove your own webhook_file, and write any other key of notify under a [notify] line."
  }
}

output "login_startup_script" {
  description = "Runs the site's own script, installs the capacity-circuit command, and warns at login if the controller's script is not ours."
  value       = local.scripts.login
  depends_on  = [google_storage_bucket_iam_binding.viewers]
}
