#!/bin/sh
# A plain process for each allocation. The request's id picks among the operator's own programs.
case "$ALLOT_REQUEST" in
  sleep-*) exec sleep 3600 ;;
  *) echo "$ALLOT_REQUEST/$ALLOT_INDEX has ${ALLOT_RESOURCE_CPU:-no} cpu" ;;
esac
