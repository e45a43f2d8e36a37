#!/usr/bin/env bash
# Usage: logs.sh NAME [options]
# Follows the job's output until the job ends. Ctrl-C leaves the job running.
#
#   --worker N          One worker, counted from 0. The default is all.
#   --lines N           How many earlier lines to show. The default is 50.
#   --no-follow         Show those and return.
source "$(dirname "$0")/common.sh"
parse "--worker --lines --no-follow" "$@"
[[ $worker =~ ^(all|[0-9]+)$ ]] || refuse "--worker needs a number, or all."
[[ $lines =~ ^[0-9]+$ ]] || refuse "--lines needs a number."

on_workers logs "$lines" "$follow"
