# Twelve GPUs in two racks. Research may use all of them, and product at most eight.
- {type: quota, tenant: research, limits: {gpu: 12}}
- {type: quota, tenant: product, limits: {gpu: 8}}
- type: node
  id: a1
  labels: {rack: a}
  resources: &box
    cpu: 64
    gpu: {kind: dynamic, shareable: true, items: [g0, g1, g2, g3]}
- {type: node, id: a2, labels: {rack: a}, resources: *box}
- {type: node, id: b1, labels: {rack: b}, resources: *box}
