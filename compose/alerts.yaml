# Prometheus alert rules for a cell. Scrape every scheduler, standbys too.
groups:
  - name: allot
    rules:
      - alert: AllotHasNoLeader
        expr: sum by (cell) (allot_leader) == 0 or absent(allot_leader)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No scheduler leads the cell, so nothing is placed. Read the schedulers' logs.
      - alert: AllotCannotReachAServer
        expr: allot_troubles > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Calls to Kafka or Redis keep failing. /readyz says which.
      - alert: AllotIsBehind
        expr: sum by (cell) (allot_lag_records) > 50000 or allot_outbox_events > 20000
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Events come in faster than they are decided and published.
      - alert: AllotDistrustsItsState
        expr: increase(allot_reloads_total{why!="fenced"}[15m]) > 0 or changes(allot_epoch[15m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: Redis refused a commit or lost some, or a step failed. Run allot check.
      - alert: AllotRequestCanNeverBePlaced
        expr: sum by (cell, cause) (allot_waiting_requests{possible="false"}) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: A request would not fit even an empty cell. Run allot requests --pending.
      - alert: AllotRequestWaitsLong
        expr: allot_waiting_oldest_seconds > 3600
        labels: {severity: ticket}
        annotations:
          summary: A request has waited over an hour. Run allot why.
      - alert: AllotNodesAreDown
        expr: allot_nodes{status="down"} > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Nodes have stopped sending heartbeats.
