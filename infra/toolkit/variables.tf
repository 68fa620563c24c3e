variable "alert_open_minutes" {
  description = "With enable_cloud: how long jobs may wait for capacity before an alert fires. The default is 60."
  type        = number
  default     = null
}

variable "bucket_viewers" {
  description = "Who may download the bundle besides service_account_email, as serviceAccount:ADDRESS. Name the login nodes' account, unless it can read the project's buckets."
  type        = list(string)
  default     = []
  nullable    = false
  validation {
    condition     = alltrue([for member in var.bucket_viewers : startswith(member, "serviceAccount:")])
    error_message = "Each of bucket_viewers must look like serviceAccount:login@my-project.iam.gserviceaccount.com."
  }
}

variable "cloud_prefix" {
  description = "With enable_cloud: the start of its resources' names. The default is capacity-circuit."
  type        = string
  default     = null
}

variable "cloud_project" {
  description = "With enable_cloud: the project for the functions, the database and the dashboard. Choose one in which the cluster's accounts have no role. The default is project_id, with a warning."
  type        = string
  default     = null
}

# checks.tf checks config and webhook_secret, since a validation here would print a URL that was typed into them.
variable "config" {
  description = "The agent's config, as TOML. Every node can read it, so it may hold no webhook's URL. The module adds cluster, toolkit_config, state_dir and, with enable_cloud, [cloud]."
  type        = string
  default     = ""
  nullable    = false
}

variable "controller_startup_script" {
  description = "The site's own start-up script for the controller. It runs before the install."
  type        = string
  default     = ""
  nullable    = false
}

variable "deployment_name" {
  description = "The blueprint's deployment_name."
  type        = string
  nullable    = false
}

variable "enable_cloud" {
  description = "Whether to deploy the cloud half too, and connect the agent to it."
  type        = bool
  default     = false
  nullable    = false
}

variable "labels" {
  description = "Labels for the bundle's bucket."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "login_startup_script" {
  description = "The site's own start-up script for login nodes. It runs before the install."
  type        = string
  default     = ""
  nullable    = false
}

variable "notification_channels" {
  description = "With enable_cloud: where alerts go, as projects/PROJECT/notificationChannels/ID."
  type        = list(string)
  default     = null
}

variable "project_id" {
  description = "The cluster's project."
  type        = string
  nullable    = false
}

variable "readers" {
  description = "With enable_cloud: who may run `capacity-circuit pools`, such as group:hpc-users@example.com."
  type        = list(string)
  default     = null
}

variable "region" {
  description = "The region of the bundle's bucket, and of the cloud half."
  type        = string
  nullable    = false
}

variable "service_account_email" {
  description = "The controller's own service account. enable_cloud and webhook_secret need it."
  type        = string
  default     = null
  validation {
    condition     = !var.enable_cloud || var.service_account_email != null
    error_message = "enable_cloud needs the controller to have a service account of its own. Add a service-account module, and put it in `use` both here and on the controller."
  }
}

variable "slurm_cluster_name" {
  description = "The controller's slurm_cluster_name. Without one, both make a name from deployment_name."
  type        = string
  default     = null
  validation {
    condition     = var.slurm_cluster_name == null || can(regex("^[a-z][a-z0-9-]{0,19}$", var.slurm_cluster_name))
    error_message = "slurm_cluster_name must have up to 20 lower-case letters, digits and hyphens, and start with a letter."
  }
}

variable "webhook_secret" {
  description = "A secret in Secret Manager that holds a webhook's URL, as NAME or projects/PROJECT/secrets/NAME. The controller is allowed to read it, and the agent notifies that webhook."
  type        = string
  default     = null
}
