# main.tf sets site_script, config, secret_name, secret_project, webhook_file, url and checksum above this line,
# each in base64. A login node has no config and no secret.
log=/var/log/capacity-circuit-install.log
notice=/etc/motd.d/capacity-circuit
work=/var/lib/capacity-circuit-bundle # It stays, so that its install.sh can be run again.
toolkit_config=${SLURM_CONFIG_YAML:-/slurm/scripts/config.yaml} # As the Toolkit's own scripts find it.

decode() {
  printf %s "$1" | base64 -d
}

# As the Toolkit would have run it: through sh, and with a failure that stops the set-up.
run_site_script() (
  file=$(mktemp /var/lib/site-startup.XXXXXXXX) || exit
  trap 'rm -f "$file"' EXIT
  decode "$site_script" >"$file" && chmod 700 "$file" && /bin/sh -c "$file"
)

# The controller takes one script. If that is another module's, gcluster says nothing, and none of ours runs there.
# A login node still gets ours, and can read the controller's in the cluster's bucket.
check_controller_script() {
  local bucket script
  bucket=$(sed -n 's/^bucket_path: *//p' "$toolkit_config" | tr -d "\"'")
  if [ -z "$bucket" ] || ! script=$(timeout 120 gcloud storage cat "$bucket/slurm-controller-script-ghpc_startup_sh"); then
    echo "Could not read the controller's start-up script, so it is not known whether that installs the agent."
  elif [[ $script == *capacity-circuit-install* ]]; then
    rm -f "$notice-controller"
  else
    tee "$notice-controller" <<END
capacity-circuit is probably NOT installed on the controller: another start-up script took the place of its install.
In the blueprint, give that script to the capacity-circuit module, and set the controller's controller_startup_script
to that module's output. Install the bundle by hand on the running controller, and then delete $notice-controller
END
  fi
}

# The URL goes only to a file that the agent's user alone can read: not to the log, nor to gcloud's own.
fetch_webhook() (
  set -e
  umask 077
  file=$(decode "$webhook_file")
  trap 'rm -f "$file.new"' EXIT
  CLOUDSDK_CORE_DISABLE_FILE_LOGGING=true gcloud secrets versions access latest \
    --secret="$(decode "$secret_name")" --project="$(decode "$secret_project")" >"$file.new"
  chown slurm "$file.new"
  mv "$file.new" "$file"
  rm -f "$notice-webhook"
  echo "Saved the webhook's URL in $file"
)

# The command stays, to be run again when the secret changes. The agent reads the file for each message.
set_up_webhook() {
  echo "capacity-circuit could NOT read its webhook's URL from Secret Manager. See $log, and run: sudo $work/fetch-webhook" >"$notice-webhook"
  { echo '#!/bin/bash' && declare -p secret_name secret_project webhook_file notice &&
    declare -f decode fetch_webhook && echo fetch_webhook; } >fetch-webhook
  chmod 700 fetch-webhook
  # For ten minutes, since this grant is new too.
  for _ in {1..40}; do
    ./fetch-webhook && return
    sleep 15
  done
}

fetch_and_install() {
  set -e
  exec >"$log" 2>&1
  cd "$work"
  trap 'rm -f run bundle.tar.gz config.toml' EXIT
  if [ -z "$config" ]; then
    check_controller_script || true
  fi
  # A grant that Terraform has just made can take minutes to work.
  until gcloud storage cp "$(decode "$url")" bundle.tar.gz; do
    [ "$SECONDS" -lt 600 ] || { echo "Could not download the bundle. Is this machine's account in bucket_viewers?" && exit 1; }
    sleep 15
  done
  echo "$(decode "$checksum")  bundle.tar.gz" | sha256sum --check
  tar -xzf bundle.tar.gz
  if [ -n "$config" ]; then
    decode "$config" >config.toml
    install -D -m 600 config.toml /etc/capacity-circuit/config.toml
    ./install.sh || echo "Put that right, and run: sudo $work/install.sh"
    if [ -n "$secret_name" ]; then
      set_up_webhook
    fi
  else
    ./install.sh --client
  fi
}

# The Toolkit never starts Slurm if this script fails or is slow. So the install runs apart from it, and
# the notice is written first: it stays however the install goes wrong.
start_install() {
  mkdir -p "${notice%/*}"
  echo "capacity-circuit is NOT installed, and Slurm runs without it. See $log" >"$notice"
  rm -rf "$work" && mkdir -m 700 "$work" || return
  { declare -p config secret_name secret_project webhook_file url checksum log notice work toolkit_config &&
    declare -f decode check_controller_script fetch_webhook set_up_webhook fetch_and_install &&
    echo fetch_and_install; } >"$work/run" &&
    systemd-run --no-block --collect --unit=capacity-circuit-install --property=RuntimeMaxSec=1800 \
      --setenv=PATH="$PATH" --setenv=HOME=/root /bin/bash "$work/run"
}

if [ -n "$site_script" ]; then
  run_site_script || exit
fi
said=$(start_install 2>&1) || echo "The install of capacity-circuit could not start: $said" | tee "$log"
exit 0
