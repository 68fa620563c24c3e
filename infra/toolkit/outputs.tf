output "console_links" {
  description = "With enable_cloud: where to watch it in the Cloud Console."
  value       = one(module.cloud[*].console_links)
}

output "controller_startup_script" {
  description = "Runs the site's own script, and then installs the agent."
  value       = local.scripts.controller
  depends_on  = [google_storage_bucket_iam_binding.viewers]
}

output "login_startup_script" {
  description = "Runs the site's own script, and then installs the capacity-circuit command."
  value       = local.scripts.login
  depends_on  = [google_storage_bucket_iam_binding.viewers]
}
