#!/usr/bin/env bash
# Usage: create.sh NAME --type TYPE [options]
# Creates a TPU VM, or a pod if the type spans several hosts.
#
#   --type TYPE         Such as v5litepod-8 or v6e-16.
#   --spot              Cheaper, and may be preempted. The default is on demand.
#   --runtime IMAGE     The default suits the type.
#   --create-flag FLAG  Passed to gcloud, such as --service-account=EMAIL. Repeatable.
source "$(dirname "$0")/common.sh"
parse "--type --spot --runtime --create-flag" "$@"

create_tpu
