#!/usr/bin/env bash
# Usage: delete.sh NAME [options]
# Deletes one TPU, with everything on its workers' boot disks.
#
#   --yes               Do not ask first.
source "$(dirname "$0")/common.sh"
parse "--yes" "$@"

if ! $yes && ! $dry_run; then
  read -r -p "Delete $name in $zone of $project? [y/N] " answer || true
  [[ $answer == y || $answer == yes ]] || refuse "nothing deleted. --yes skips the question."
fi
delete_tpu
