# Thumbnails must be served within 40 ms of each caller.
- type: node
  id: dub-1
  site: dublin
  address: 192.0.2.1
  resources: &edge {cpu: 4, memory: 8GiB, port: {kind: dynamic, ranges: [[20000, 20999]]}}
- {type: node, id: lon-1, site: london, address: 192.0.2.2, resources: *edge}
- {type: node, id: iad-1, site: virginia, address: 192.0.2.3, resources: *edge}
- type: service
  name: thumbs
  image: thumbs@sha256:9b2a4c0e
  allocation:
    resources: {cpu: 1, memory: 512MiB, port: 1}
  perf: {max_rtt_ms: 40}
