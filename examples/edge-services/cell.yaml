# Thumbnails must be served within 40 ms of each caller, who is promised 200 Mbps.
- type: node
  id: dub-1
  site: dublin
  address: 192.0.2.1
  resources: &edge {cpu: 4, memory: 8GiB, port: {kind: dynamic, ranges: [[20000, 20999]]}}
- {type: node, id: lon-1, site: london, address: 192.0.2.2, resources: *edge}
- {type: node, id: iad-1, site: virginia, address: 192.0.2.3, resources: *edge}
- type: service
  name: thumbs
  image: thumbs:1
  allocation:
    resources: {cpu: 1, memory: 512MiB, port: 1}
  perf: {max_rtt_ms: 40, reserve_mbps: 200}
  min_instances: 1
  callers_per_instance: 2
  replace_on_change: true
# A path within a site needs no measurement. It counts as the site's best link to another site.
- type: links
  from: {site: dublin}
  to: [{site: london, bandwidth_mbps: 1000}, {site: virginia, bandwidth_mbps: 500}]
