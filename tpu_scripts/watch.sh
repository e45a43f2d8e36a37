#!/usr/bin/env bash
# Usage: watch.sh NAME --type TYPE [options] -- lexax train RECIPE ... --out gs://BUCKET/RUN
# Creates the TPU if need be, installs and launches, and does so again after each preemption. Exits with the job's own
# status when it has finished or failed. The TPU is then still there, and still billed.
#
#   --type, --spot, --runtime, --create-flag   As for create.sh.
#   --from SOURCE       As for install.sh. A checkout is built once, so every restart runs the same code.
#   --interval SECONDS  Between looks. The default is 60.
#   --restarts N        Give up after this many. The default is 100.
source "$(dirname "$0")/common.sh"
parse "--type --spot --runtime --create-flag --from --interval --restarts --" "$@"
[[ $interval =~ ^[0-9]*\.?[0-9]+$ ]] || refuse "--interval needs a number of seconds."
[[ $restarts =~ ^(0|[1-9][0-9]*)$ ]] || refuse "--restarts needs a number."
[[ ${job[0]} != lexax || " ${job[*]}" == *" --out"[\ =]gs://* ]] ||
  refuse "give lexax --out gs://BUCKET/RUN: a preemption takes the workers' disks with it."
prepare_package

listed=false    # Listing has worked once, so the project and the zone are right.
existed=false   # The TPU has been there since this script last deleted it.
launched=false  # What the workers report is about this script's job, not an earlier one.
proven=false    # The job has started once, so a failure to start it again is no mistake in the arguments.
doubt=false     # The last look found the job in trouble.
ailed=false     # The TPU has been unhealthy since the launch, so a crash is not the job's fault.
setbacks=0

finish() { say "$2"; exit "$1"; }

setback() {
  ((++setbacks < 10)) || finish 1 "$1, ten times in a row. Giving up: $name may still be running."
  say "$1; trying again."
}

restart() {
  ((restarts-- > 0)) || finish 1 "$1, and --restarts is used up."
  say "$1; restarting."
  launched=false
}

# `list` tells a missing TPU from a failed request, which `describe` does not.
list_tpus() { tpu list --format='value(name.basename(),state,health)'; }

# A TPU stays READY through maintenance, and while it does not respond. Only its health says so.
tpu_state() {
  list_tpus | awk -v name="$name" '
    $1 == name { state = $2 == "READY" && $3 ~ /^(UNHEALTHY_MAINTENANCE|TIMEOUT)$/ ? $3 : $2 }
    END { print state ? state : "MISSING" }'
}

create() {
  local output
  say "creating $name."
  if output=$(create_tpu 2>&1); then existed=true; return; fi
  echo "$output" >&2
  if grep -Eqi '(no more|insufficient) capacity' <<<"$output"; then
    say "waiting for capacity."
    setbacks=0
  elif $proven; then
    setback "could not create $name"
  else
    refuse "could not create $name."
  fi
}

launch() {
  local code=0
  install_lexax && on_workers start "${job[@]}" || code=$?
  if ((code == 0)); then
    say "launched."
    launched=true proven=true ailed=false setbacks=0
  elif $proven || ((code == 255)) || [[ $(tpu_state) != READY ]]; then  # 255 is a lost connection.
    setback "could not install and launch"
  else
    refuse "could not install and launch. $name is still there."
  fi
}

# Whether some worker, or every worker, gave an answer that matches the pattern.
some() { grep -Eqx "$1" <<<"$answers"; }
every() { ! grep -Eqvx "$1" <<<"$answers"; }

check_job() {
  local output code
  # gcloud is chatty on stderr, so that is shown only when it fails.
  if ! output=$(ask_workers 2>&1) || ! answers=$(grep -Eo 'job: [a-z0-9]+' <<<"$output" | cut -c6- | sort -u); then
    echo "$output" >&2
    setback "could not reach every worker"
    return
  fi
  if some busy; then refuse "another job is running on $name."; fi
  if ! $launched; then
    if every running; then
      launched=true proven=true
    else
      if some running; then on_workers stop || true; fi
      launch
    fi
    return
  fi
  setbacks=0
  if every 0; then finish 0 "the job has finished. $name is billed until you run delete.sh."; fi
  if every '0|running'; then return; fi
  if some stopped; then finish 143 "the job was stopped with stop.sh."; fi
  # A preemption first shows as a signal or a crashed peer, and only later in the TPU's state: look twice.
  doubt=true
  $doubted || return 0
  if ! some 2 && { $ailed || some '143|absent|bare'; }; then
    restart "the job was interrupted"
    return
  fi
  code=$(grep -Ex 2 <<<"$answers" || grep -Exm1 '[1-9][0-9]*' <<<"$answers")
  on_workers logs 20 false >&2 || true
  on_workers stop || true
  finish "$code" "the job failed with status $code. $name is billed until you run delete.sh."
}

if $dry_run; then
  list_tpus; ask_workers
  echo "# After a preemption:"
  delete_tpu; create_tpu; install_lexax; on_workers start "${job[@]}"
  exit
fi

while true; do
  doubted=$doubt doubt=false
  state=$(tpu_state) || state=UNLISTED
  case $state in
    UNLISTED)
      $listed || refuse "could not list the TPUs."
      setback "could not list the TPUs" ;;
    MISSING) if $existed; then finish 1 "$name was deleted from elsewhere."; else create; fi ;;
    READY) existed=true; check_job ;;
    TIMEOUT) existed=true ailed=true; check_job ;;
    UNHEALTHY_MAINTENANCE) existed=true ailed=true setbacks=0; say "$name is under maintenance; waiting." ;;
    PREEMPTED | TERMINATED)
      if $launched; then restart "$name is $state"; fi
      existed=false
      delete_tpu || setback "could not delete $name" ;;
    STOPPED | HIDDEN | UNKNOWN) finish 1 "$name is $state, which no restart will mend." ;;
    *) say "$name is $state; waiting." ;;
  esac
  listed=true
  sleep "$interval"
done
