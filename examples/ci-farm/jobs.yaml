# The second UI test waits for a new enough phone, since one of the two is cordoned.
- type: allocate
  id: ui-tests
  count: 2
  wait: 30m
  replace_on_item_loss: true
  resources:
    cpu: 2
    adb-port: 1
    serial: 1
    phone: {count: 1, where: [{label: version, op: version, value: ">=14"}]}
  match: [{resources: [phone, serial], label: slot}]
- type: allocate
  id: firmware
  retries: 2
  resources: {cpu: 1, board: 1}
  pools: {compiler: 1}
# The soak test gets the board once firmware is done and the board is cleaned.
- type: allocate
  id: soak
  resources: {board: 1}
# The second build waits for a seat.
- type: allocate
  id: builds
  count: 2
  resources: {cpu: 4}
  pools: {compiler: 1}
