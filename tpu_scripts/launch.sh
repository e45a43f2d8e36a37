#!/usr/bin/env bash
# Usage: launch.sh NAME [options] -- lexax train RECIPE ...
# Starts the command on every worker, detached, and returns. Its output goes to ~/lexax-tpu/log there.
#
source "$(dirname "$0")/common.sh"
parse "--" "$@"

# Asking first keeps a pod from starting on only some of its workers.
if $dry_run; then
  ask_workers
else
  answers=$(ask_workers)
  case $answers in
    *"job: running"* | *"job: busy"*) refuse "a job is running on $name: end it with stop.sh first." ;;
    *"job: bare"*) refuse "lexax is not installed on $name: run install.sh." ;;
  esac
fi
on_workers start "${job[@]}"
