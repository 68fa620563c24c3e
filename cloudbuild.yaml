# Checks, tests, packages and plans. It applies only when asked:
#   gcloud builds submit --substitutions=_ROOT=infra/live,_APPLY=true
# _ROOT is your root module, in this checkout, with a backend for its state.
substitutions:
  _ROOT: infra/examples/one-cluster
  _APPLY: "false"
steps:
  - id: check
    name: python:3.13
    args: [make, lint]
  - id: test # The tests that need no daemon: a build step may not make namespaces.
    name: python:3.13
    args: [make, check]
  - id: package
    name: python:3.13
    args: [.venv/bin/python, -m, hatchling, build]
  - id: init
    name: hashicorp/terraform:1.15
    args: ["-chdir=${_ROOT}", init, -input=false]
  - id: plan
    name: hashicorp/terraform:1.15
    args: ["-chdir=${_ROOT}", plan, -input=false, -out=build.tfplan]
  - id: apply
    name: hashicorp/terraform:1.15
    env: ["ROOT=${_ROOT}", "APPLY=${_APPLY}"]
    script: |
      #!/bin/sh
      if [ "$APPLY" = true ]; then
        terraform -chdir="$ROOT" apply -input=false build.tfplan
      else
        echo "Not applying: _APPLY is not true."
      fi
options:
  logging: CLOUD_LOGGING_ONLY
  env: [CHECKPOINT_DISABLE=1]
timeout: 1800s
