#!/bin/sh
# Borrows one device for as long as a command runs. It needs curl 7.76 and jq.
#
#   export ALLOT_URL=http://127.0.0.1:8080 ALLOT_TOKEN=...    # A token with the role "tenant".
#   ./borrow.sh phone sh -c 'echo "$ALLOT_DEVICE on $ALLOT_NODE"'
#
# It exits with the command's code, with 124 if the device was lost, and with 125 if it got none.
# To be stopped, the command gets SIGTERM and later SIGKILL. It must stop its own children.
# docs/protocol.md explains each step.
set -eu

if [ $# -lt 2 ] || [ -z "${ALLOT_URL:-}" ] || [ -z "${ALLOT_TOKEN:-}" ]; then
  echo "usage: set ALLOT_URL and ALLOT_TOKEN, and run borrow.sh RESOURCE COMMAND [ARGUMENT...]" >&2
  exit 125
fi
resource=$1
shift
secret=$ALLOT_TOKEN
unset ALLOT_TOKEN # The command must not get it.

# The request's ttl in seconds, at least 12. The script gives up the device after half of the ttl
# with no renewal, which leaves time to stop the command.
ttl=${BORROW_TTL:-60}
pause=$((ttl / 12))
patience=$((ttl / 6))

random() { od -An -N8 -tx1 /dev/urandom | tr -d ' \n'; }
id=borrow-$(random)
token=$(random)
child=
keeper=

# Sends the event on standard input, and prints its answer. Other users can read a process's
# arguments, so the secret reaches curl through a file descriptor.
post() {
  if reply=$(curl --silent --show-error --fail-with-body --max-time "$patience" --data-binary @- \
    --header @/dev/fd/3 "${ALLOT_URL%/}/api/events?wait=${pause}s" 3<<HEADERS
Authorization: Bearer $secret
Content-Type: application/json
HEADERS
  ); then
    printf '%s' "$reply" | jq -c '.answers[0] // {}'
  else
    printf '%s\n' "$reply" >&2
    return 1
  fi
}

# Sends the request. A repeat renews it as `renew` would, and is also answered with its present
# state. With update_only ($1), a repeat cannot open it again after it has closed.
allocate() {
  token=$token jq -cn --arg id "$id" --arg resource "$resource" --argjson ttl "$ttl" --argjson again "$1" \
    '{type: "allocate", $id, token: env.token, $ttl, resources: {($resource): 1},
      holder: "client", preemptible: false, update_only: $again}' | post
}

field() { printf '%s' "$answer" | jq -r --arg resource "$resource" "$1 // empty"; }

# Renews the request until the device is lost, or this script is killed outright.
keep() {
  while sleep "$pause" >/dev/null 2>&1 && kill -0 $$ 2>/dev/null; do
    sent_at=$(date +%s)
    if answer=$(allocate true) && [ -n "$(field .type)" ]; then
      [ "$(field 'select(.type == "placed").allocation')" = "$allocation" ] || break
      renewed_at=$sent_at
    elif [ $(($(date +%s) - renewed_at)) -ge $((ttl / 2)) ]; then
      break
    fi
  done
  echo "borrow.sh: lost the $resource, so the command is stopped" >&2
  kill -USR1 $$ 2>/dev/null || kill "$child"
}

# A release with the request's token confirms that the device is free, so the command ends first.
give_back() {
  trap '' HUP INT TERM USR1
  set +e
  [ -z "$keeper" ] || kill "$keeper" 2>/dev/null
  if [ -n "$child" ]; then
    kill "$child" 2>/dev/null
    (sleep "$patience" && kill -KILL "$child") >/dev/null 2>&1 &
    wait "$child"
    kill -KILL $! 2>/dev/null
  fi
  printf '{"type": "release", "id": "%s", "token": "%s"}' "$id" "$token" | post >/dev/null ||
    echo "borrow.sh: cannot release $id, which expires within $ttl s" >&2
}
trap give_back EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
trap 'exit 124' USR1

again=false
said=
while :; do
  renewed_at=$(date +%s)
  answer=$(allocate "$again") || exit 125
  again=true
  case $(field .type) in
    placed) break ;;
    pending)
      [ -n "$said" ] || echo "borrow.sh: $id waits: $(field .message)" >&2
      said=yes
      ;;
    closed | rejected)
      echo "borrow.sh: got no $resource: $(field '.error // .reason')" >&2
      exit 125
      ;;
  esac
  sleep "$pause" >/dev/null 2>&1 &
  wait $! # Unlike sleep, wait lets a signal be handled at once.
done

allocation=$(field .allocation)
ALLOT_NODE=$(field .node)
ALLOT_FENCE=$(field .fence)
ALLOT_DEVICE=$(field '.grants[$resource].items[0]')
export ALLOT_NODE ALLOT_FENCE ALLOT_DEVICE

exec 4<&0 # A command in the background would otherwise get no standard input.
"$@" <&4 4<&- &
child=$!
keep >/dev/null &
keeper=$!
code=0
wait "$child" || code=$?
child=
exit "$code"
