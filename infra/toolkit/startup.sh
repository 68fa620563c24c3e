# main.tf sets site_script, config, url and checksum above this line, each in base64. A login node has no config.
log=/var/log/capacity-circuit-install.log
notice=/etc/motd.d/capacity-circuit
work=/var/lib/capacity-circuit-bundle # It stays, so that its install.sh can be run again.

decode() {
  printf %s "$1" | base64 -d
}

# As the Toolkit would have run it: through sh, and with a failure that stops the set-up.
run_site_script() (
  file=$(mktemp /var/lib/site-startup.XXXXXXXX) || exit
  trap 'rm -f "$file"' EXIT
  decode "$site_script" >"$file" && chmod 700 "$file" && /bin/sh -c "$file"
)

fetch_and_install() {
  set -e
  exec >"$log" 2>&1
  cd "$work"
  trap 'rm -f run bundle.tar.gz config.toml' EXIT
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
  { declare -p config url checksum log notice work && declare -f decode fetch_and_install && echo fetch_and_install; } >"$work/run" &&
    systemd-run --no-block --collect --unit=capacity-circuit-install --property=RuntimeMaxSec=1800 \
      --setenv=PATH="$PATH" --setenv=HOME=/root /bin/bash "$work/run"
}

if [ -n "$site_script" ]; then
  run_site_script || exit
fi
said=$(start_install 2>&1) || echo "The install of capacity-circuit could not start: $said" | tee "$log"
exit 0
