# A CI farm: phones with their serial consoles, a board, and two seats of a compiler's licence.
- type: pool
  name: compiler
  resource: 2
- type: node
  id: rack-1
  resources:
    cpu: {kind: capped-ratio, capacity: 8}
    # A phone and its console have the same slot.
    phone:
      - {id: pixel-1, labels: {slot: 1, os: android, version: "15"}}
      - {id: pixel-2, labels: {slot: 2, os: android, version: "14"}}
      - {id: pixel-3, labels: {slot: 3, os: android, version: "13"}}
    serial:
      - {id: ttyUSB0, labels: {slot: 1}}
      - {id: ttyUSB1, labels: {slot: 3}}
      - {id: ttyUSB2, labels: {slot: 2}}
    adb-port: {kind: dynamic, ranges: [[5037, 5099]]}
- type: node
  id: rack-2
  resources:
    cpu: {kind: capped-ratio, capacity: 8}
    # The board must be erased after each job. The node's agent reports when that is done.
    # With no agent, report it yourself: allot cleaned ALLOCATION
    board: {kind: dynamic, cleanup: true, cleanup_timeout: 5m, items: [nrf-1]}
# To put the phone back in use: allot uncordon rack-1 --item pixel-1
- type: cordon
  id: rack-1
  resource: phone
  item: pixel-1
  reason: swollen battery
