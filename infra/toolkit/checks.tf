# outputs.tf refuses these. Terraform prints the values in a condition that fails, so each is only true or false.
locals {
  # Terraform cannot parse TOML, so these look at the text. A node can read a comment as well as a key.
  webhook_patterns = [
    "(?m)^(?:[^#\\n]*[ \\t.{,])?[\"']?webhook[\"']?[ \\t]*=", # The key: in a table, dotted, or inline.
    "(?i)webhook\\w*[\"']?\\s*=[\\s\"'<\\[]*https?:",         # A URL in webhook_file, or in a comment.
    "(?i)(?:hooks[.]slack[.]com|chat[.]googleapis[.]com)/",   # Slack's or Google Chat's anywhere, as in a command.
  ]
  config_has_webhook = anytrue([for pattern in local.webhook_patterns : can(regex(pattern, var.config))])
  config_has_cluster = can(regex("(?m)^[ \\t]*cluster[ \\t]*=", var.config))

  secret_is_malformed        = var.webhook_secret != null && !local.has_secret
  config_clashes_with_secret = local.has_secret && can(regex("(?m)^[ \\t]*(?:webhook_file[ \\t]*=|notify[ \\t]*[.=])", var.config))
}

# Only a warning, since a site may have just one project, and trust its controller.
check "cloud_project" {
  assert {
    condition     = !var.enable_cloud || var.cloud_project != null
    error_message = "The cloud half goes in the cluster's own project, where a controller can usually act as any service account. Whoever controls the controller could then rewrite the database. Set cloud_project to a project in which the cluster's accounts have no role, or to project_id to accept this."
  }
}
