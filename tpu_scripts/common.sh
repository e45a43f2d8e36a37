# shellcheck shell=bash
# What the scripts share. No `set -u`: macOS's bash 3.2 takes an empty array for an unset one.
set -eo pipefail

here=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
refuse() { say "$@"; exit 2; }

# The script's opening comment is its help.
show_help() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
  cat <<'END'
  --project PROJECT   Required, unless CLOUDSDK_CORE_PROJECT is set.
  --zone ZONE         Required, unless CLOUDSDK_COMPUTE_ZONE is set.
  --dry-run           Print the commands and run none.
END
}

# parse "OPTIONS THAT THIS SCRIPT TAKES" "$@"
# shellcheck disable=SC2034  # The scripts read these variables.
parse() {
  local accepted=" --project --zone --dry-run $1 " option value
  shift
  # gcloud's configuration is never the source: it may be switched while watch.sh runs, and redirect a deletion.
  name='' project=$CLOUDSDK_CORE_PROJECT zone=$CLOUDSDK_COMPUTE_ZONE dry_run=false yes=false
  type='' runtime='' create_flags=() from=${here%/*} job=() worker=all lines=50 follow=true interval=60 restarts=100
  while (($#)); do
    option=$1
    shift
    case $option in
      -h | --help) show_help; exit ;;
      --?*=*) set -- "${option#*=}" "$@"; option=${option%%=*} value=given ;;
      -*) value='' ;;
      *) [[ -z $name ]] || refuse "unexpected '$option': name one TPU. See --help."; name=$option; continue ;;
    esac
    [[ $accepted == *" $option "* ]] || refuse "unknown option $option. See --help."
    case $option in
      --) job=("$@"); break ;;
      --dry-run) dry_run=true ;;
      --yes) yes=true ;;
      --spot) create_flags+=(--spot) ;;
      --no-follow) follow=false ;;
      --create-flag)
        [[ $1 == --?* ]] || refuse "--create-flag needs a flag of gcloud's, such as --network=NAME."
        create_flags+=("$1"); shift; continue ;;
      *)
        [[ -n $1 && $1 != -* ]] || refuse "$option needs a value."
        printf -v "${option#--}" %s "$1"; shift; continue ;;
    esac
    [[ -z $value ]] || refuse "$option takes no value."
  done

  # gcloud would also take a resource's full path as the name, and let it override the project and the zone.
  [[ $name =~ ^[[:lower:]][-[:lower:][:digit:]]*$ ]] ||
    refuse "give the TPU's name, in lower-case letters, digits and hyphens. See --help."
  [[ -n $project ]] || refuse "give --project, or set CLOUDSDK_CORE_PROJECT."
  [[ $zone =~ ^[a-z]+-[a-z0-9]+-[a-z0-9]+$ ]] ||
    refuse "give one --zone, such as us-east5-b, or set CLOUDSDK_COMPUTE_ZONE."
  [[ $accepted != *" -- "* || -n ${job[0]} ]] || refuse "give the command after --, as in: -- lexax train ..."
  [[ $accepted != *" --type "* ]] || choose_runtime
  $dry_run || command -v gcloud >/dev/null || refuse "gcloud is not on PATH: install the Google Cloud CLI."
}

choose_runtime() {
  [[ -n $type ]] || refuse "give --type, such as v5litepod-8 or v6e-16."
  [[ -z $runtime ]] || return 0
  case $type in
    v[234]-*) runtime=tpu-ubuntu2204-base ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    *) refuse "no image is known for the type $type: check it, or give --runtime." ;;
  esac
}

# Prints its arguments so that any POSIX shell reads them back unchanged.
quote() {
  local word line='' apostrophe="'\"'\"'"
  for word; do
    case $word in
      '' | *[!-[:alnum:]_./:=,@+]*) word=\'${word//\'/$apostrophe}\' ;;
    esac
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

run() { if $dry_run; then quote "$@"; else "$@"; fi; }

tpu() { run gcloud compute tpus tpu-vm "$@" --project="$project" --zone="$zone"; }

create_tpu() { tpu create "$name" --accelerator-type="$type" --version="$runtime" "${create_flags[@]}"; }

delete_tpu() { tpu delete "$name" --quiet; }

# Without these a connection to a preempted worker can hang for hours.
ssh_options=(-oConnectTimeout=20 -oServerAliveInterval=20)

remote() { tpu ssh "$name" --worker="$worker" "${ssh_options[@]/#/--ssh-flag=}" --command="$1" </dev/null; }

on_workers() { remote "$(quote bash lexax-worker.sh "$@")"; }

# Asks each worker what has become of the job: see `status` in lexax-worker.sh. One without that file is bare.
ask_workers() {
  remote "if test -e lexax-worker.sh; then $(quote bash lexax-worker.sh status "${job[@]}"); else echo job: bare; fi"
}

# Turns --from into the files to copy to the workers, and the requirement for them to install.
prepare_package() {
  files=("$here/lexax-worker.sh")
  if [[ -f $from/pyproject.toml ]]; then
    build_wheel
  elif [[ -f $from && $from == *.whl ]]; then
    [[ $from == /* ]] || from=$PWD/$from
  else
    case $from in
      lexax*://* | lexax*==*) requirement=$from ;;
      *://*) requirement="lexax[tpu] @ $from" ;;
      *) refuse "--from $from is not a checkout, a wheel, a URL, or a requirement with a version or a URL." ;;
    esac
    return
  fi
  files+=("$from")
  requirement="./${from##*/}[tpu]"
}

build_wheel() {
  wheels=$(mktemp -d)
  trap 'rm -rf "$wheels"' EXIT
  from=$(CDPATH='' cd "$from" && pwd)
  if command -v uv >/dev/null; then
    run uv build --quiet --out-dir "$wheels" "$from"
  else
    run python3 -m pip wheel --quiet --no-deps --ignore-requires-python --wheel-dir "$wheels" "$from"
  fi || refuse "could not build a wheel from $from."
  from=$(printf %s "$wheels"/lexax-*.whl)
  $dry_run || [[ -f $from ]] || refuse "--from is not a checkout of lexax."
}

install_lexax() {
  tpu scp "${files[@]}" "$name:" --worker=all "${ssh_options[@]/#/--scp-flag=}" && on_workers install "$requirement"
}
