# Three nodes to try things on: allot apply examples/nodes.yaml
- type: node
  id: gpu-1
  labels: {zone: a}
  resources:
    cpu: 32
    memory: 48GiB
    gpu: {kind: dynamic, shareable: true, items: [g0, g1]}
- type: node
  id: big-1
  labels: {zone: a}
  resources: {cpu: 64, memory: 256GiB}
- type: node
  id: big-2
  labels: {zone: b}
  resources: {cpu: 64, memory: 256GiB}
