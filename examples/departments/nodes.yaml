- type: node
  id: a1
  labels: {model: A100}
  resources: &box
    cpu: 64
    gpu: [g0, g1, g2, g3]
- {type: node, id: a2, labels: {model: A100}, resources: *box}
- {type: node, id: h1, labels: {model: H100}, resources: *box}
