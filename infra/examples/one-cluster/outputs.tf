output "agent_config" {
  description = "For each cluster, the section to add to its agent's config."
  value       = module.circuit.agent_config
}

output "console_links" {
  description = "Where to watch it in the Cloud Console."
  value       = module.circuit.console_links
}
