#!/usr/bin/env bash
# Usage: stop.sh NAME [options]
# Has the job save and exit on every worker, and kills it if that takes over five minutes. The TPU stays.
#
source "$(dirname "$0")/common.sh"
parse "" "$@"

on_workers stop
