# promtool test rules compose/alerts.test.yaml
# Each series has a sample a minute. Each check lists every alert that is firing.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one of two cells loses all its schedulers, and gets one back
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a", instance="a1"}', values: 1x200}
      - {series: 'allot_leader{cell="b", instance="b1"}', values: 1x9 stale}
      - {series: 'allot_leader{cell="b", instance="b2"}', values: 0x9 stale}
      - {series: 'allot_leader{cell="b", instance="b3"}', values: _x190 1x10}
    promql_expr_test:
      - expr: &firing count by (alertname, cell) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="AllotHasNoLeader", cell="b"}', value: 1}]
      - expr: *firing
        eval_time: 189m
        exp_samples: [{labels: '{alertname="AllotHasNoLeader", cell="b"}', value: 1}]
      - {expr: *firing, eval_time: 190m, exp_samples: []}

  - name: a retired cell is forgotten after a day
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a", instance="a1"}', values: 1x1500}
      - {series: 'allot_leader{cell="b", instance="b1"}', values: 1 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 23h
        exp_samples: [{labels: '{alertname="AllotHasNoLeader", cell="b"}', value: 1}]
      - {expr: *firing, eval_time: 25h, exp_samples: []}

  - name: a cell has only standbys, and another fails over quickly
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a", instance="a1"}', values: 0x10}
      - {series: 'allot_leader{cell="b", instance="b1"}', values: 1 1 stale}
      - {series: 'allot_leader{cell="b", instance="b2"}', values: 0 0 0 1x7}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: [{labels: '{alertname="AllotHasNoLeader", cell="a"}', value: 1}]

  - name: nothing was ever scraped
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: [{labels: '{alertname="AllotHasNoLeader"}', value: 1}]

  - name: a standby cannot reach a server
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a", instance="a1"}', values: 1x10}
      - {series: 'allot_troubles{cell="a", instance="a1"}', values: 0x10}
      - {series: 'allot_troubles{cell="a", instance="a2"}', values: 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples: [{labels: '{alertname="AllotCannotReachAServer", cell="a"}', value: 1}]

  - name: a failover does not restart the clocks
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a", instance="a1"}', values: 1x9 stale}
      - {series: 'allot_leader{cell="a", instance="a2"}', values: 0x9 1x5}
      - {series: 'allot_outbox_events{cell="a", instance="a1"}', values: 30000x9 stale}
      - {series: 'allot_outbox_events{cell="a", instance="a2"}', values: _x10 30000x5}
      - {series: 'allot_nodes{cell="a", instance="a1", status="down"}', values: 2x9 stale}
      - {series: 'allot_nodes{cell="a", instance="a2", status="down"}', values: _x10 2x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="AllotIsBehind", cell="a"}', value: 1}
          - {labels: '{alertname="AllotNodesAreDown", cell="a"}', value: 1}

  - name: lag adds up over a cell's partitions, and not over cells
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a"}', values: 1x10}
      - {series: 'allot_leader{cell="b"}', values: 1x10}
      - {series: 'allot_lag_records{cell="a", partition="0"}', values: 30000x10}
      - {series: 'allot_lag_records{cell="a", partition="1"}', values: 30000x10}
      - {series: 'allot_lag_records{cell="b", partition="0"}', values: 30000x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="AllotIsBehind", cell="a"}', value: 1}]

  - name: another scheduler begins a new epoch, at once in a and after an hour in b
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a", instance="a1"}', values: 1x4 stale}
      - {series: 'allot_leader{cell="a", instance="a2"}', values: _x5 1x95}
      - {series: 'allot_epoch{cell="a", instance="a1"}', values: 1x4 stale}
      - {series: 'allot_epoch{cell="a", instance="a2"}', values: _x5 2x95}
      - {series: 'allot_leader{cell="b", instance="b1"}', values: 1x9 stale}
      - {series: 'allot_leader{cell="b", instance="b2"}', values: _x70 1x30}
      - {series: 'allot_epoch{cell="b", instance="b1"}', values: 1x9 stale}
      - {series: 'allot_epoch{cell="b", instance="b2"}', values: _x70 2x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="AllotDistrustsItsState", cell="a"}', value: 1}]
      - expr: *firing
        eval_time: 71m
        exp_samples: [{labels: '{alertname="AllotDistrustsItsState", cell="b"}', value: 1}]
      - {expr: *firing, eval_time: 90m, exp_samples: []}

  - name: a refused commit is reported, and being fenced is not
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a"}', values: 1x10}
      - {series: 'allot_leader{cell="b"}', values: 1x10}
      - {series: 'allot_reloads_total{cell="a", why="refused"}', values: 0x4 1x5}
      - {series: 'allot_reloads_total{cell="b", why="fenced"}', values: 0x4 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="AllotDistrustsItsState", cell="a"}', value: 1}]

  - name: requests wait
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a"}', values: 1x70}
      - {series: 'allot_waiting_requests{cell="a", cause="no_fit", possible="false"}', values: 1x70}
      - {series: 'allot_waiting_requests{cell="a", cause="quota", possible="true"}', values: 1x70}
      - {series: 'allot_waiting_oldest_seconds{cell="a", cause="no_fit"}', values: 0+60x70}
      - {series: 'allot_waiting_oldest_seconds{cell="b", cause="suspended"}', values: 0+60x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="AllotRequestCanNeverBePlaced", cell="a"}', value: 1}
          - {labels: '{alertname="AllotRequestWaitsLong", cell="a"}', value: 1}

  - name: an overdue handover is reported, and a steady flow of quick ones is not
    interval: 1m
    input_series:
      - {series: 'allot_leader{cell="a"}', values: 1x20}
      - {series: 'allot_stopping_allocations{cell="a", holder="client", overdue="false"}', values: 3x20}
      - {series: 'allot_stopping_allocations{cell="a", holder="node", overdue="true"}', values: 0x9 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="AllotHandoverIsOverdue", cell="a"}', value: 1}]
