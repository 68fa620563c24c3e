terraform {
  required_version = ">= 1.9"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = ">= 7.33, < 8" # Cluster Toolkit allows this from v1.93.0. docs/deploy.md says what to do on an older one.
    }
    # The cloud module's. Unless it is named here too, a test's mock is ignored, and the test really sleeps.
    time = {
      source  = "hashicorp/time"
      version = ">= 0.9, < 1"
    }
  }
}
