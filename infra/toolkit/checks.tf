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

  # With its strings, comments, tables' headings, arrays and inline tables taken out, TOML is only `key = value` lines.
  toml_string = "\"\"\"(?:[^\\\\]|\\\\(?s:.))*?\"{3,5}|'''(?s:.)*?'{3,5}|\"(?:[^\"\\\\\\n]|\\\\.)*\"|'[^'\\n]*'"
  toml_words  = join("", [for token in regexall("${local.toml_string}|#.*|[^\"'#]+|.", var.config) : startswith(token, "#") ? "" : length(token) > 1 && can(regex("^[\"']", token)) ? "0" : token])
  toml_keys   = replace(local.toml_words, "/(?m)^[\\s\\x{feff}]*(?:\\[[\\w .-]+\\]|\\[\\[[\\w .-]+\\]\\])[ \\t\\r]*$/", "")
  toml_nest   = "/\\[(?:\\s*(?:${local.toml_value})\\s*,)*(?:\\s*(?:${local.toml_value}))?\\s*\\]|\\{[^\\[\\]{}]*\\}/"
  toml_value  = "true|false|[+-]?(?:inf|nan|\\d[\\w:.+-]*)"
  toml_flat   = replace(replace(replace(replace(local.toml_keys, local.toml_nest, "0"), local.toml_nest, "0"), local.toml_nest, "0"), local.toml_nest, "0")
  config_is_not_toml = anytrue([
    for line in split("\n", local.toml_flat) : !can(regex("^[\\s\\x{feff}]*(?:[\\w-]+(?:\\s*[.]\\s*[\\w-]+)*\\s*=\\s*(?:${local.toml_value}))?\\s*$", line))
  ])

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
