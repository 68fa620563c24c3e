locals {
  only_our_database = "resource.name==\"projects/${var.project}/databases/${google_firestore_database.this.name}\""
}

resource "google_firestore_database" "this" {
  project                 = var.project
  name                    = var.prefix
  location_id             = var.region
  type                    = "FIRESTORE_NATIVE"
  delete_protection_state = var.deletion_protection ? "DELETE_PROTECTION_ENABLED" : "DELETE_PROTECTION_DISABLED"
  deletion_policy         = var.deletion_protection ? "ABANDON" : "DELETE"
  depends_on              = [google_project_service.api]
}

resource "google_firestore_field" "expires" {
  project    = var.project
  database   = google_firestore_database.this.name
  collection = "history"
  field      = "expires"
  ttl_config {}
  index_config {}
}

# Each query is on one field, so none needs a composite index.
resource "google_firestore_field" "time" {
  project    = var.project
  database   = google_firestore_database.this.name
  collection = "history"
  field      = "time"
  index_config {
    indexes {
      order = "ASCENDING"
    }
    indexes {
      order = "DESCENDING" # For the Console.
    }
  }
}

resource "google_firestore_field" "json" {
  for_each   = toset(["circuits", "clusters", "history"])
  project    = var.project
  database   = google_firestore_database.this.name
  collection = each.key
  field      = "json"
  index_config {}
}

resource "google_project_iam_member" "readers" {
  for_each = toset(var.readers)
  project  = var.project
  role     = "roles/datastore.viewer"
  member   = each.key
  condition {
    title      = "${var.prefix}-readers"
    expression = local.only_our_database
  }
}

resource "google_project_iam_member" "writers" {
  for_each = local.functions
  project  = var.project
  role     = "roles/datastore.user"
  member   = google_service_account.this[each.key].member
  condition {
    title      = "${var.prefix}-database"
    expression = local.only_our_database
  }
  depends_on = [time_sleep.accounts]
}
