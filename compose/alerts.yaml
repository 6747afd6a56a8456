# Prometheus alert rules for any number of cells. Scrape every scheduler, standbys too.
# A rule about a cell's state drops the scheduler's labels, so that it holds across a failover.
groups:
  - name: allot
    rules:
      - alert: AllotHasNoLeader
        # A cell whose schedulers are all gone has no series, so cells are remembered for a day.
        # Silence this alert for that long when you retire a cell. To be paged for as long as a
        # cell is missing, even if it never started, add: or absent(allot_leader{cell="NAME"})
        expr: |
          (count by (cell) (count_over_time(allot_leader[1d])) unless on (cell) allot_leader == 1)
          or absent_over_time(allot_leader[1d])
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
        expr: sum by (cell) (allot_lag_records) > 50000 or max by (cell) (allot_outbox_events) > 20000
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Events come in faster than they are decided and published.
      - alert: AllotDistrustsItsState
        # A new epoch may come from another scheduler, and after a long time with no leader.
        expr: |
          increase(allot_reloads_total{why!="fenced"}[15m]) > 0
          or max by (cell) (max_over_time(allot_epoch[15m]))
            > min by (cell) (min_over_time(allot_epoch[15m]))
          or max by (cell) (max_over_time(allot_epoch[15m]))
            > max by (cell) (max_over_time(allot_epoch[1d] offset 15m))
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
        expr: max by (cell, cause) (allot_waiting_oldest_seconds{cause!="suspended"}) > 3600
        labels: {severity: ticket}
        annotations:
          summary: A request has waited over an hour. Run allot why.
      - alert: AllotHandoverIsOverdue
        expr: max by (cell, holder) (allot_stopping_allocations{overdue="true"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Released work has not confirmed that it has stopped, so its grants are out of use. Run allot stopping.
      - alert: AllotNodesAreDown
        expr: max by (cell) (allot_nodes{status="down"}) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Nodes have stopped sending heartbeats.
