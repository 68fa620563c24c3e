variable "alert_open_minutes" {
  description = "How long jobs may wait for capacity before an alert fires."
  type        = number
  default     = 60
  nullable    = false
  validation {
    condition     = var.alert_open_minutes >= 5 && var.alert_open_minutes <= 1380 && floor(var.alert_open_minutes) == var.alert_open_minutes
    error_message = "alert_open_minutes must be a whole number from 5 to 1380."
  }
}

variable "clusters" {
  description = "The clusters, by the name in each agent's config: the controller's service account, the project of its VMs if that differs, and how their names start if not with NAME-."
  type = map(object({
    service_account = string
    project         = optional(string)
    instance_prefix = optional(string)
  }))
  nullable = false
  validation {
    condition     = length(var.clusters) > 0 && alltrue([for name in keys(var.clusters) : can(regex("^[a-z][a-z0-9-]{0,39}$", name))])
    error_message = "Name at least one cluster. A name has up to 40 lower-case letters, digits and hyphens, and starts with a letter."
  }
  validation {
    condition     = alltrue([for cluster in values(var.clusters) : can(regex("^[a-z0-9-]+@[a-z0-9.-]+[.]gserviceaccount[.]com$", cluster.service_account))])
    error_message = "Each service_account must be an address such as controller@my-project.iam.gserviceaccount.com, with no serviceAccount: before it."
  }
  validation {
    condition     = !anytrue([for cluster in values(var.clusters) : can(regex("@(developer|appspot)[.]gserviceaccount[.]com$", cluster.service_account))])
    error_message = "A service_account is one of the project's default accounts. Compute nodes share those, so any job could speak as the agent. Give the controller an account of its own."
  }
  validation {
    condition = alltrue([
      for cluster in values(var.clusters) : can(regex("^[a-z][a-z0-9.:-]*$", coalesce(cluster.project, "p"))) && can(regex("^[a-z][a-z0-9-]*$", coalesce(cluster.instance_prefix, "p")))
    ])
    error_message = "A cluster's project must be a project id, and its instance_prefix the start of a VM's name."
  }
}

variable "deletion_protection" {
  description = "Whether the Firestore database is protected from deletion. Set it to false, and apply, before you destroy."
  type        = bool
  default     = true
  nullable    = false
}

variable "folder" {
  description = "The number of a folder that holds every cluster's project. It then has the one log sink."
  type        = string
  default     = null
  validation {
    condition     = var.folder == null || can(regex("^[0-9]+$", var.folder))
    error_message = "folder must be a number, such as \"123456789012\", with no folders/ before it."
  }
}

variable "notification_channels" {
  description = "Where alerts go, as projects/PROJECT/notificationChannels/ID."
  type        = list(string)
  default     = []
  nullable    = false
  validation {
    condition     = alltrue([for channel in var.notification_channels : can(regex("^projects/[^/]+/notificationChannels/[^/]+$", channel))])
    error_message = "Each notification channel must look like projects/PROJECT/notificationChannels/ID."
  }
}

variable "prefix" {
  description = "The start of every resource's name."
  type        = string
  default     = "capacity-circuit"
  nullable    = false
  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{2,20}[a-z0-9]$", var.prefix)) && !startswith(var.prefix, "goog")
    error_message = "prefix must have 4 to 22 lower-case letters, digits and hyphens, start with a letter, and not start with goog."
  }
}

variable "project" {
  description = "The project for the topics, the functions, the database and the dashboard."
  type        = string
  nullable    = false
  validation {
    condition     = can(regex("^([a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]$", var.project))
    error_message = "project must be a project's id, such as my-project, and not its name or number."
  }
}

variable "readers" {
  description = "Who may run `capacity-circuit pools`, such as group:hpc-users@example.com. They can read the database, and nothing else."
  type        = list(string)
  default     = []
  nullable    = false
  validation {
    condition     = alltrue([for reader in var.readers : can(regex("^((user|group|serviceAccount):[^@ ]+@|domain:)[^@ ]+$", reader))])
    error_message = "Each reader must look like user:ADDRESS, group:ADDRESS, serviceAccount:ADDRESS or domain:DOMAIN."
  }
}

variable "region" {
  description = "The region of the functions and the database."
  type        = string
  nullable    = false
  validation {
    condition     = can(regex("^[a-z]+-[a-z]+[0-9]+$", var.region))
    error_message = "region must be a region, such as us-central1, and not a zone."
  }
}

variable "route_resume_logs" {
  description = "Whether the sink also routes Cluster Toolkit's resume.log. Anyone who can write logs in a project can then open its nodesets' circuits."
  type        = bool
  default     = false
  nullable    = false
}
