#!/usr/bin/env bash
# The half that runs on each worker; install.sh copies it there. gcloud repeats a command whose connection drops, so
# every action is safe to repeat.
set -euo pipefail

state=$HOME/lexax-tpu
mkdir -p "$state"

refuse() { echo "$HOSTNAME: $*" >&2; exit 2; }

# The job holds a lock while it lives. A process id alone could belong to a stranger after a reboot.
running() { ! flock --nonblock --shared "$state/lock" true; }

launched_as() { printf '%s\0' "$@" | cmp -s - "$state/command"; }

install() {
  ! running || refuse "a job is running: end it with stop.sh first."
  # The image's Python may be too old for lexax. uv brings its own.
  local uv=$state/uv/bin/uv
  [[ -x $uv ]] || python3 -m pip install --quiet --upgrade --target "$state/uv" uv
  [[ -x $state/venv/bin/python ]] || "$uv" venv --quiet --python 3.14 "$state/venv"
  "$uv" pip install --quiet --python "$state/venv/bin/python" --compile-bytecode --reinstall-package lexax "$1"
}

start() {
  [[ -x $state/venv/bin/lexax ]] || refuse "lexax is not installed: run install.sh."
  if running; then
    launched_as "$@" || refuse "another job is running: end it with stop.sh first."
    return
  fi
  exec 9>"$state/lock"
  flock --wait 5 9
  rm -f "$state/exit" "$state/stopped"
  printf '%s\0' "$@" >"$state/command"
  echo "--- launched $(date -u +%FT%TZ)" >>"$state/log"
  # The trap lets the outer shell outlive a SIGTERM, and record how the job ended.
  # shellcheck disable=SC2016
  PATH=$state/venv/bin:$PATH PYTHONUNBUFFERED=1 setsid bash -c \
    'trap : TERM; env -- "${@:2}" 9>&-; code=$?; echo "--- exit status $code"; echo $code >"$1"' \
    job "$state/exit" "$@" </dev/null >>"$state/log" 2>&1 &
  echo $! >"$state/group"
}

# Prints running, busy (with another command), absent (not launched, or lost in a reboot), stopped or an exit status.
status() {
  local answer=absent
  if running; then
    if launched_as "$@"; then answer=running; else answer=busy; fi
  elif launched_as "$@"; then
    if [[ -e $state/stopped ]]; then answer=stopped; elif [[ -s $state/exit ]]; then answer=$(<"$state/exit"); fi
  fi
  echo "job: $answer"
}

stop() {
  running || return 0
  touch "$state/stopped"
  local group
  group=$(<"$state/group")
  kill -TERM -- "-$group" || true
  # A worker whose peer has died can wait for ever to save.
  flock --wait 300 --shared "$state/lock" true || { kill -KILL -- "-$group"; flock --shared "$state/lock" true; }
}

logs() {
  [[ -e $state/log ]] || refuse "nothing has been launched."
  local options=(--lines "$1")
  if [[ $2 == true ]]; then
    flock --shared "$state/lock" true &
    options+=(--follow --sleep-interval 0.2 --pid $!)
  fi
  tail "${options[@]}" "$state/log" | sed --unbuffered "s/^/$HOSTNAME: /"
}

case ${1-} in
  install | start | status | stop | logs) "$@" ;;
  *) refuse "this file is for the other scripts to call." ;;
esac
