# Two departments own twelve GPUs.
- type: quota
  tenant: science
  guaranteed: {gpu: 8}
  user_limits: {gpu: 8}
  defaults: {run_for: 4h, grace: 2m}
  max_run_for: 24h
- {type: quota, tenant: nlp, parent: science, guaranteed: {gpu: 4}}
- {type: quota, tenant: vision, parent: science, guaranteed: {gpu: 4}}
- {type: quota, tenant: product, guaranteed: {gpu: 4}}
- {type: quota, tenant: search, parent: product, weight: 3}
- {type: quota, tenant: ads, parent: product}
# A request must name one of the tenants above.
- {type: quota, tenant: "*", admit: false}
