#!/usr/bin/env bash
# Usage: install.sh NAME [options]
# Installs lexax[tpu] on every worker, in an environment of its own. Run it again after changing the code.
#
#   --from SOURCE       A checkout (by default this one), a wheel, a git+https:// URL, or a pip requirement.
source "$(dirname "$0")/common.sh"
parse "--from" "$@"

prepare_package
install_lexax
