#!/bin/bash
set -euo pipefail
umask 022

usage() {
  cat <<'END'
Usage: install.sh [--observe-only] [--no-sync] [--project P] [--cloud-project P] [--prefix P] [--toolkit-config FILE]
       install.sh --client
       install.sh --uninstall

Installs or upgrades the agent, from a bundle or a checkout. Run it as root on the controller.
  --observe-only   The agent decides and records, and changes nothing.
  --no-sync        Let Cluster Toolkit's sync go on restarting slurmctld for each new topology. --sync undoes that.
  --client         Only the command, so that `why` is on a login node.
  --uninstall      Stop the agent, undo every exclusion, take the hook out, and delete the program.
The other options go to `capacity-circuit init`, if there is no config yet.
AGENT_USER names the scheduler's own user (slurm by default), and PYTHON an interpreter.
END
}

here=$(cd "$(dirname "$0")" && pwd)
home=/opt/capacity-circuit
unit=/etc/systemd/system/capacity-circuit.service
drop_in=/etc/systemd/system/slurmcmd.service.d/capacity-circuit.conf
config=/etc/capacity-circuit/config.toml
old_resume=/etc/capacity-circuit/resume # Releases before 0.4.0 wrote it.
notice=/etc/motd.d/capacity-circuit # Shown at login while an install is not whole.

fail() {
  echo "install.sh: $*" >&2
  exit 1
}

slurm_conf_names() {
  grep -qs "^[^#]*$1" "${SLURM_CONF:-/dev/null}" {/etc/slurm,/usr/local/etc/slurm}/*.conf
}

# If its ResumeProgram is missing, Slurm turns off all power saving.
refuse_if_slurm_needs_our_files() {
  ! slurm_conf_names "$home/" ||
    fail "slurm.conf names a file in $home, so nothing was changed. Name the Toolkit's own program there, and run this again."
}

# A slurmctld that has not been reconfigured still runs what slurm.conf used to name. If it cannot be asked, the file stays.
remove_old_resume_program() {
  local running
  [ -e "$old_resume" ] || return 0
  if slurm_conf_names "$old_resume" || ! running=$(scontrol show config 2>/dev/null) || [[ $running == *"$old_resume"* ]]; then
    echo "So is $old_resume, which hands every launch to the Toolkit. Delete it once slurm.conf does not name it."
  else
    rm -f "$old_resume"
  fi
}

# Any part may be missing, since an install can have stopped half way.
uninstall() {
  refuse_if_slurm_needs_our_files
  [ ! -e "$unit" ] || systemctl disable --now capacity-circuit
  if [ -e "$unit" ] && [ -e "$config" ] && "$home/bin/capacity-circuit" --version >/dev/null 2>&1; then
    "$home/bin/capacity-circuit" release ||
      fail "the agent is stopped, and nothing was removed. Run this again, or delete $unit first to go on regardless."
  fi
  # A hook that is left behind finds no agent, and so changes nothing.
  "$home/bin/capacity-circuit" hook remove 2>/dev/null || true
  if [ -e "$unit" ] || [ -e "$drop_in" ]; then
    rm -f "$unit" "$drop_in"
    systemctl daemon-reload
  fi
  rm -rf "$home" /usr/bin/capacity-circuit "$notice" "$notice-controller" "$notice-webhook"
  echo "Removed. The config and the state folder are kept."
  remove_old_resume_program
}

# Prints what a Python lacks, and fails if there is anything. Those that can call Google have ssl and zlib.
check_python='
import sys
if sys.version_info < (3, 11):
    sys.exit("it is Python %d.%d" % sys.version_info[:2])
for module in ("ssl", "venv", "zlib"):
    try:
        __import__(module)
    except ImportError:
        sys.exit("it has no %s module" % module)
'

# One that you name is trusted. Any other has to be usable by the agent's user, and not only by root.
find_python() {
  local one said refused=''
  if [ -n "${PYTHON:-}" ]; then
    python=$PYTHON
    said=$("$python" -c "$check_python" 2>&1) && return
    refused+=$'\n'"  $python: $said"
  fi
  for one in $(type -ap python3 python3.{14,13,12,11}) /slurm/python/venv/bin/python3.* /opt/parallelcluster/pyenv/versions/*/bin/python3; do
    python=$("$one" -c 'import os, sys; print(os.path.realpath(sys.executable))' 2>/dev/null) || continue
    if [[ $python == /root/* || $python == /home/* ]]; then
      said="the agent's unit cannot see home folders"
    elif said=$(setpriv --reuid="$user" --clear-groups "$python" -c "$check_python" 2>&1); then
      return
    fi
    [[ $refused == *"  $python: "* ]] || refused+=$'\n'"  $python: $said"
  done
  fail "found no Python 3.11 or newer, with ssl, venv and zlib, that $user can run. Install one, or set PYTHON.$refused"
}

# Each release has a folder of its own, so that the one in use is never half replaced.
build() {
  mkdir -p "$home/releases"
  new=$(mktemp -d "$home/releases/XXXXXXXX")
  chmod 755 "$new"
  trap 'rm -rf "$new"' EXIT
  if [ -d "$here/wheels" ]; then
    "$python" -m venv --without-pip "$new"
    "$new/bin/python" "$(echo "$here"/wheels/pip-*.whl)/pip" install --quiet --disable-pip-version-check \
      --no-index --find-links "$here/wheels" "capacity-circuit$1"
  else
    "$python" -m venv "$new"
    "$new/bin/pip" install --quiet --constraint "$here/../requirements-dev.txt" "$here/..$1"
  fi
}

# The agent that is running still needs the release before, so that is kept.
switch() {
  local before old
  before=$(readlink -f "$home/bin")
  ln -sfn "$new/bin" "$home/bin.new"
  mv -T "$home/bin.new" "$home/bin"
  trap - EXIT
  ln -sf "$home/bin/capacity-circuit" /usr/bin/capacity-circuit # On Rocky, sudo does not look in /usr/local.
  for old in "$home"/releases/*; do
    [ "$old" = "$new" ] || [ "$old/bin" = "$before" ] || rm -rf "$old"
  done
}

# Such as state_dir, or sizing.token_dir. It is None if its section is absent.
setting() {
  "$new/bin/python" - "$config" "$1" <<'END'
import functools, pathlib, sys
from capacity_circuit.errors import Problem
from circuit_agent.config import load
try:
    print(functools.reduce(lambda part, key: getattr(part, key, None), sys.argv[2].split("."), load(pathlib.Path(sys.argv[1]))))
except Problem as problem:
    sys.exit(str(problem))
END
}

# Cluster Toolkit's own tokens do not let an access point retire an execute point.
make_token() {
  local token
  token=$(condor_token_create -identity "condor@$(condor_config_val TRUST_DOMAIN)" -authz READ -authz ADMINISTRATOR) &&
    install -d -m 700 -o "$user" "$1" &&
    echo "$token" | install -m 600 -o "$user" /dev/stdin "$1/sizing"
}

install_agent() {
  refuse_if_slurm_needs_our_files
  user=${AGENT_USER:-$(sed -n 's/^User=//p' "$unit" 2>/dev/null || echo slurm)}
  id "$user" >/dev/null 2>&1 || fail "there is no user $user. Set AGENT_USER to the scheduler's own user."
  find_python
  build "[gcp]"
  # A new controller of the Toolkit's keeps only Slurm's own disk, and the state has the month's spending.
  if [ -e /slurm/scripts/config.yaml ] && [ -d /var/spool/slurm ] && [ ! -e /var/lib/capacity-circuit/state.db ]; then
    for_init+=(--state-dir /var/spool/slurm/capacity-circuit)
  fi
  [ -e "$config" ] || AGENT_USER=$user "$new/bin/capacity-circuit" init "${for_init[@]}"
  state=$(setting state_dir) || fail "nothing was replaced."
  if [ -n "$observe" ] && [ "$(setting observe_only)" != True ]; then
    fail "$config exists already. Put observe_only = true at its top. Nothing was replaced."
  fi
  install -d -o "$user" "$state"
  # A command that root ran before the folder was the agent's leaves these as root's.
  find "$state" -maxdepth 1 -type f \( -name state.db -o -name agent.lock \) -exec chown -h "$user" {} +
  tokens=$(setting sizing.token_dir)
  if [ "$tokens" != None ]; then
    make_token "$tokens" || echo "No token was made for sizing. doctor says whether it needs one." >&2
  fi
  switch
  # It can hold a webhook's URL. Other users' commands go by the agent's copy, which has none.
  chmod a+rx "${config%/*}"
  chgrp "$(id -g "$user")" "$config"
  chmod 640 "$config"
  toolkit=$(setting toolkit_config)
  if [ "$toolkit" != None ]; then
    "$new/bin/capacity-circuit" hook install || hooked=no
  fi
  {
    sed "s/^User=.*/User=$user/" "$here/capacity-circuit.service"
    printf '\n[Unit]\nRequiresMountsFor="%s"\n\n[Service]\nReadWritePaths="%s"\n' "$state" "$state"
  } >"$unit"
  # After --no-sync the drop-in is empty, so that an upgrade can tell that it is not wanted.
  if [ "$sync" = no ]; then
    install -D -m 644 /dev/null "$drop_in"
  elif [ "$sync" = yes ] || { [ "$toolkit" != None ] && { [ -s "$drop_in" ] || [ ! -e "$drop_in" ]; }; }; then
    install -D -m 644 "$here/slurmcmd.conf" "$drop_in"
  fi
  systemctl daemon-reload
  systemctl enable capacity-circuit
  systemctl restart --no-block capacity-circuit
  rm -f "$notice"
  if [ "$hooked" = no ]; then
    mkdir -p "${notice%/*}"
    echo "capacity-circuit's hook is NOT in, so a stockout still ends an srun. Run this again once that is fixed: sudo $here/install.sh" | tee "$notice" >&2
  fi
  echo "Installed $("$new/bin/capacity-circuit" --version). In a few seconds, check it with: sudo -u $user capacity-circuit doctor"
}

install_client() {
  [ ! -e "$unit" ] || fail "this machine has the agent. Upgrade it without --client."
  user=0
  find_python
  build ""
  switch
  rm -f "$notice"
  echo "Installed. Try: capacity-circuit why JOB"
}

work=install_agent observe='' sync='' hooked='' for_init=()
while [ $# -gt 0 ]; do
  case $1 in
    -h | --help) usage && exit ;;
    --uninstall) work=uninstall ;;
    --client) work=install_client ;;
    --sync) sync=yes ;;
    --no-sync) sync=no ;;
    --observe-only) observe=yes for_init+=("$1") ;;
    --print | --project=* | --cloud-project=* | --prefix=* | --toolkit-config=* | --config=*) for_init+=("$1") ;;
    --project | --cloud-project | --prefix | --toolkit-config | --config) for_init+=("$1" "${2:?$1 needs a value}") && shift ;;
    *) echo "install.sh: $1 is not an option. See install.sh --help." >&2 && exit 2 ;;
  esac
  shift
done
[ "$(id -u)" = 0 ] || fail "run this as root."
"$work"
