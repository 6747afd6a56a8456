#!/bin/sh
# Runs a command on a board, unless a newer holder has already used that board.
# Install it on the board's machine, and call it under `allot run`:
#
#   ssh rack-2 fenced.sh /var/lib/board/fence "$ALLOT_FENCE" flash app.hex
#
# The file keeps the highest fence that has been seen. It stays locked while the command runs.
set -eu
file=$1 fence=$2
shift 2
exec 9>>"$file"
flock 9
newest=$(cat "$file")
if ! [ "$fence" -ge "${newest:-0}" ]; then
  echo "a newer holder has the board" >&2
  exit 1
fi
echo "$fence" >"$file"
"$@"
