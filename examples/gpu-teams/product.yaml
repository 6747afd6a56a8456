# This request is within product's guarantee, so it reclaims GPUs from the sweep, although the
# sweep's priority is higher.
{type: allocate, id: train, tenant: product, count: 3, resources: {cpu: 16, gpu: 2}}
