# The second UI test waits for the one new phone, and the third build for a seat.
- type: allocate
  id: ui-tests
  count: 2
  wait: 30m
  resources:
    cpu: 2
    adb-port: 1
    phone: {count: 1, where: [{label: version, op: version, value: ">=14"}]}
- type: allocate
  id: firmware
  retries: 2
  resources: {cpu: 1, serial: [ttyUSB0]}
  pools: {compiler: 1}
- type: allocate
  id: builds
  count: 2
  resources: {cpu: 4}
  pools: {compiler: 1}
