# Google's provider supplies its real schema, and makes nothing. The archive is really built.
mock_provider "google" {
  mock_data "google_project" {
    defaults = { number = "1234" }
  }
  mock_resource "google_service_account" {
    defaults = {
      email  = "another@ops-project.iam.gserviceaccount.com"
      member = "serviceAccount:another@ops-project.iam.gserviceaccount.com"
      name   = "projects/ops-project/serviceAccounts/another@ops-project.iam.gserviceaccount.com"
    }
  }
  mock_resource "google_logging_project_sink" {
    defaults = { writer_identity = "serviceAccount:project-sink@gcp-sa-logging.iam.gserviceaccount.com" }
  }
  mock_resource "google_logging_folder_sink" {
    defaults = { writer_identity = "serviceAccount:folder-sink@gcp-sa-logging.iam.gserviceaccount.com" }
  }
}

# So that the tests do not sleep.
mock_provider "time" {
  mock_resource "time_static" {
    defaults = { unix = 1800000000 }
  }
}

override_resource {
  target = google_service_account.this["push"]
  values = {
    email  = "pusher@ops-project.iam.gserviceaccount.com"
    member = "serviceAccount:pusher@ops-project.iam.gserviceaccount.com"
    name   = "projects/ops-project/serviceAccounts/pusher@ops-project.iam.gserviceaccount.com"
  }
}

variables {
  project = "ops-project"
  region  = "us-central1"
  readers = ["group:users@example.com"]
  clusters = {
    hpc = { service_account = "hpc@lab-project.iam.gserviceaccount.com", project = "lab-project" }
    far = { service_account = "far@ops-project.iam.gserviceaccount.com" }
  }
}

run "defaults" {
  assert {
    condition     = keys(google_logging_project_sink.launches) == ["lab-project", "ops-project"] && length(google_pubsub_topic_iam_member.sink) == 2
    error_message = "Each watched project needs a sink that may publish."
  }
  assert {
    condition = alltrue([
      for name, grant in google_pubsub_topic_iam_member.agents :
      grant.topic == "capacity-circuit-agent-${name}" && grant.role == "roles/pubsub.publisher" && startswith(grant.member, "serviceAccount:${name}@")
    ])
    error_message = "An agent may publish only to its own topic."
  }
  assert {
    condition = alltrue([
      for grant in concat(values(google_project_iam_member.agents), values(google_project_iam_member.readers)) :
      grant.role == "roles/datastore.viewer" && grant.condition[0].expression == "resource.name==\"projects/ops-project/databases/capacity-circuit\""
    ])
    error_message = "An agent or a reader may only read, and only the one database."
  }
  assert {
    condition = alltrue([
      for name, push in google_pubsub_subscription.push :
      push.dead_letter_policy[0].dead_letter_topic == google_pubsub_subscription.dead[name].topic
      && google_pubsub_topic_iam_member.dead[name].topic == google_pubsub_topic.dead[name].name
      && google_pubsub_subscription_iam_member.dead[name].subscription == push.name
      && google_pubsub_subscription_iam_member.dead[name].member == "serviceAccount:service-1234@gcp-sa-pubsub.iam.gserviceaccount.com"
    ])
    error_message = "Each subscription needs a dead-letter topic with a subscription, and Pub/Sub a right at each end."
  }
  assert {
    condition     = alltrue([for one in concat(values(google_pubsub_subscription.push), values(google_pubsub_subscription.dead)) : one.expiration_policy[0].ttl == ""])
    error_message = "No subscription may expire."
  }
  assert {
    condition = alltrue([
      for push in google_pubsub_subscription.push :
      startswith(push.push_config[0].oidc_token[0].service_account_email, "pusher@") && push.retry_policy[0].minimum_backoff == "5s"
    ])
    error_message = "Pushes need OIDC and backoff."
  }
  assert {
    condition = alltrue([
      for name, function in google_cloudfunctions2_function.this :
      function.service_config[0].ingress_settings == "ALLOW_INTERNAL_ONLY" && startswith(google_cloud_run_v2_service_iam_member.push[name].member, "serviceAccount:pusher@")
    ]) && google_storage_bucket.source.public_access_prevention == "enforced"
    error_message = "Nothing may be public, and only the push account may call the functions."
  }
  assert {
    condition     = google_firestore_database.this.delete_protection_state == "DELETE_PROTECTION_ENABLED" && length(google_firestore_field.expires.ttl_config) == 1
    error_message = "The database needs deletion protection, and history a TTL."
  }
  assert {
    condition     = alltrue([for role in google_project_iam_custom_role.operations : role.role_id == "capacity_circuit_operations_1800000000"])
    error_message = "A role that is made again after a destroy needs a new id."
  }
}

run "folder" {
  variables {
    folder            = "42"
    route_resume_logs = true
  }
  assert {
    condition     = length(google_logging_project_sink.launches) == 0 && google_logging_folder_sink.launches[0].include_children && keys(google_pubsub_topic_iam_member.sink) == ["folder"]
    error_message = "A folder has the one sink."
  }
}

run "example_one_cluster" {
  command = plan
  module {
    source = "./examples/one-cluster"
  }
  assert {
    condition     = strcontains(output.agent_config["hpc"], "topic = \"capacity-circuit-agent-hpc\"")
    error_message = "The example has to give its agent a config."
  }
}

run "example_several_projects" {
  command = plan
  module {
    source = "./examples/several-projects"
  }
  assert {
    condition     = keys(output.agent_config) == ["genomics", "training"]
    error_message = "The example has to give each agent a config."
  }
}

run "bad_variables" {
  command = plan
  variables {
    alert_open_minutes    = 0
    clusters              = { "HPC 1" = { service_account = "hpc@lab-project.iam.gserviceaccount.com" } }
    folder                = "folders/42"
    notification_channels = ["me@example.com"]
    prefix                = "far-too-long-for-a-service-account"
    project               = "My Project"
    readers               = ["allAuthenticatedUsers"]
    region                = "us-central1-a"
  }
  expect_failures = [var.alert_open_minutes, var.clusters, var.folder, var.notification_channels, var.prefix, var.project, var.readers, var.region]
}

run "the_default_compute_account" {
  command = plan
  variables {
    clusters = { hpc = { service_account = "1234-compute@developer.gserviceaccount.com" } }
  }
  expect_failures = [var.clusters]
}

run "a_public_member" {
  command = plan
  variables {
    clusters = { hpc = { service_account = "allUsers" } }
  }
  expect_failures = [var.clusters]
}

run "a_prefix_that_would_change_the_filter" {
  command = plan
  variables {
    clusters = { hpc = { service_account = "hpc@lab-project.iam.gserviceaccount.com", instance_prefix = "x\" OR \"" } }
  }
  expect_failures = [var.clusters]
}
