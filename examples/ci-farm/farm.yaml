# A CI farm: phones on USB hubs, a board on a serial port, and two seats of a compiler's licence.
- type: pool
  name: compiler
  resource: 2
- type: node
  id: rack-1
  resources:
    cpu: {kind: capped-ratio, capacity: 8}
    phone:
      - {id: pixel-1, labels: {os: android, version: "15"}}
      - {id: pixel-2, labels: {os: android, version: "13"}}
    adb-port: {kind: dynamic, ranges: [[5037, 5099]]}
- type: node
  id: rack-2
  resources:
    cpu: {kind: capped-ratio, capacity: 8}
    serial: {kind: static, items: [ttyUSB0]}
