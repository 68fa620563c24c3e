#!/bin/bash
# Installs or upgrades the agent from this checkout, or removes it. Run it as root on the controller.
#   install.sh [OPTIONS FOR capacity-circuit init]
#   install.sh --uninstall
# AGENT_USER names the scheduler's own user (slurm by default), and PYTHON an interpreter.
set -euo pipefail
umask 022
checkout=$(cd "$(dirname "$0")/.." && pwd)
home=/opt/capacity-circuit
unit=/etc/systemd/system/capacity-circuit.service
config=/etc/capacity-circuit/config.toml
stub=/etc/capacity-circuit/resume
[ "$(id -u)" = 0 ] || { echo "Run this as root." >&2; exit 1; }

if [ "${1:-}" = --uninstall ]; then
  systemctl disable --now capacity-circuit
  "$home/bin/capacity-circuit" release # If this fails nothing is removed, so it can be run again.
  rm -r "$home" "$unit" /usr/bin/capacity-circuit
  systemctl daemon-reload
  echo "Removed. The config and /var/lib/capacity-circuit are kept."
  echo "So is $stub, which now hands every launch to the Toolkit. Delete it once slurm.conf does not name it."
  exit
fi

# First, since slurm.conf may name it already, and in one step, since Slurm may run it at any moment.
install -D -m 755 "$checkout/deploy/resume" "$stub.new"
mv "$stub.new" "$stub"

user=${AGENT_USER:-$(sed -n 's/^User=//p' "$unit" 2>/dev/null || echo slurm)}
id "$user" >/dev/null || { echo "Set AGENT_USER to the scheduler's own user." >&2; exit 1; }
for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 ""; do
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
done
[ -n "$python" ] || { echo "Install Python 3.11 or newer, or set PYTHON." >&2; exit 1; }

[ -x "$home/bin/pip" ] || "$python" -m venv "$home"
"$home/bin/pip" install --quiet --constraint "$checkout/requirements-dev.txt" "${checkout}[gcp]"
ln -sf "$home/bin/capacity-circuit" /usr/bin/capacity-circuit # On Rocky, sudo does not look in /usr/local.
[ -e "$config" ] || "$home/bin/capacity-circuit" init "$@"
install -d -o "$user" /var/lib/capacity-circuit
sed "s/^User=.*/User=$user/" "$checkout/deploy/capacity-circuit.service" >"$unit"
systemctl daemon-reload
systemctl enable capacity-circuit
systemctl restart --no-block capacity-circuit
echo "Installed. Check it with: capacity-circuit doctor"
