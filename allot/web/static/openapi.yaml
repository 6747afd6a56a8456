openapi: 3.1.0
info:
  title: Allot
  version: 0.1.0
  description: >-
    The read-only HTTP API of a scheduler. Times are RFC 3339 in UTC, and durations are seconds.
    Amounts are plain numbers, and a `unit` says that one was declared in `bytes` or `metric`.
    Answers may gain fields. The header `Allot-Time` has the scheduler's clock.
security:
  - {}  # If it was started with no --http-token.
  - token: []
paths:
  /healthz:
    get:
      operationId: healthz
      summary: Whether the process runs
      security: []
      responses:
        "200":
          description: It runs.
          content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}
  /readyz:
    get:
      operationId: readyz
      summary: Whether it is a leader that serves, or a standby that reaches Redis
      security: []
      responses:
        "200":
          description: It is ready.
          content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}
        "503":
          description: It is not.
          content: {application/json: {schema: {$ref: "#/components/schemas/Health"}}}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      responses:
        "200":
          description: The text format, version 0.0.4.
          content: {text/plain: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Error"}
  /api/summary:
    get:
      operationId: summary
      summary: Counts, and use by resource
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/Summary"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/heatmap:
    get:
      operationId: heatmap
      summary: Each node's status and use
      parameters:
        - $ref: "#/components/parameters/resource"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/Heatmap"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/nodes:
    get:
      operationId: nodes
      summary: Nodes, by id
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/status"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/NodePage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/node:
    get:
      operationId: node
      summary: A node with its items, holders and reservations
      parameters:
        - {name: id, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/NodeInFull"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/requests:
    get:
      operationId: requests
      summary: Open requests and resolves, by id
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/service"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/RequestPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/running:
    get:
      operationId: running
      summary: Requests that run, by id, with what they hold
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/tenant"
        - $ref: "#/components/parameters/resource"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/RunningPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/allocations:
    get:
      operationId: allocations
      summary: Allocations that run, by id
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/AllocationPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/waiting:
    get:
      operationId: waiting
      summary: The queue, in its order
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/tenant"
        - $ref: "#/components/parameters/cause"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/WaiterPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/bookings:
    get:
      operationId: bookings
      summary: Bookings, and cordons and drains that have times, by start
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/BookingPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/why:
    get:
      operationId: why
      summary: Why a request waits, why it went where it did, or how it ended
      parameters:
        - {name: id, in: query, required: true, schema: {type: string}, description: "A request's or an allocation's id."}
        - $ref: "#/components/parameters/node"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/Why"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/quotas:
    get:
      operationId: quotas
      summary: Tenants, by name
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/q"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/TenantPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/pools:
    get:
      operationId: pools
      summary: Pools, by name
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/q"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/PoolPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/services:
    get:
      operationId: services
      summary: Services, by name
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/q"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/ServicePage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/links:
    get:
      operationId: links
      summary: Links, by their ends
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/node"
        - $ref: "#/components/parameters/site"
        - $ref: "#/components/parameters/reserved"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/LinkPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/timeline:
    get:
      operationId: timeline
      summary: What is kept or planned by its start, and then what runs by its end
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/tenant"
        - $ref: "#/components/parameters/node"
        - {name: kind, in: query, schema: {enum: [running, hold, eviction, booking, drain, cordon]}}
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/SpanPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/search:
    get:
      operationId: search
      summary: Up to 1,000 of each kind whose name contains `q`
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/q"
        - {name: kind, in: query, schema: {enum: [request, node, tenant, pool, service, item]}}
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/FoundPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/item-statuses:
    get:
      operationId: item-statuses
      summary: The items that are out of use, or due to be
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/ItemStatusPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/tenant:
    get:
      operationId: tenant
      summary: One tenant
      parameters:
        - {name: name, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/Tenant"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/pool:
    get:
      operationId: pool
      summary: One pool, without its items and holders
      parameters:
        - {name: name, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/Pool"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/service:
    get:
      operationId: service
      summary: One service, with a page of its instances
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - {name: name, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/ServiceInFull"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/instances:
    get:
      operationId: instances
      summary: The instances of exactly one of a request, a node or a pool
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/request"
        - $ref: "#/components/parameters/node"
        - $ref: "#/components/parameters/pool"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/InstancePage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/stopping:
    get:
      operationId: stopping
      summary: Released allocations that await their holder's confirmation, the oldest first
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - {name: id, in: query, schema: {type: string}, description: "A request's or an allocation's id."}
        - $ref: "#/components/parameters/node"
        - $ref: "#/components/parameters/pool"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/StoppingPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/reservations:
    get:
      operationId: reservations
      summary: What is kept for a request or else on a node, by start
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/request"
        - $ref: "#/components/parameters/node"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/ReservationPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/items:
    get:
      operationId: items
      summary: The items of a node or else a pool
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/node"
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/q"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/ItemPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/history:
    get:
      operationId: history
      summary: Closed requests and allocations that overlap a window
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/tenant"
        - $ref: "#/components/parameters/node"
        - $ref: "#/components/parameters/item"
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/at"
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 100}}
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/History"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/usage:
    get:
      operationId: usage
      summary: Resource-hours by tenant
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/tenant"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/Usage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/snapshot:
    get:
      operationId: snapshot
      summary: The live state as events
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/closed:
    get:
      operationId: closed
      summary: Closed requests, the latest first. A page reads at most 10,000 records
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/request"
        - $ref: "#/components/parameters/tenant"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/ClosedPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/ended:
    get:
      operationId: ended
      summary: Ended allocations, the latest first. A page reads at most 10,000 records
      parameters:
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/request"
        - $ref: "#/components/parameters/tenant"
        - $ref: "#/components/parameters/node"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/EndedPage"}}}
        default: {$ref: "#/components/responses/Error"}
  /api/trend:
    get:
      operationId: trend
      summary: A tenant's use over time
      parameters:
        - {name: tenant, in: query, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/span"
      responses:
        "200":
          description: OK
          content: {application/json: {schema: {$ref: "#/components/schemas/Trend"}}}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  responses:
    Error:
      description: >-
        400 for a bad parameter, 401 for a missing or wrong token, 403 for a host name that is not
        loopback, 404 for what does not exist, and 503 if Redis cannot be read.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  parameters:
    after: {name: after, in: query, schema: {type: string}, description: "The `next` of the page before."}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    q: {name: q, in: query, schema: {type: string}, description: "Part of a name, in any case."}
    tenant: {name: tenant, in: query, schema: {type: string}}
    node: {name: node, in: query, schema: {type: string}, description: "A node's id."}
    request: {name: request, in: query, schema: {type: string}, description: "A request's id."}
    pool: {name: pool, in: query, schema: {type: string}}
    resource: {name: resource, in: query, schema: {type: string}}
    site: {name: site, in: query, schema: {type: string}}
    id: {name: id, in: query, schema: {type: string}, description: "A request's id."}
    item: {name: item, in: query, schema: {type: string}, description: "An item's id."}
    service: {name: service, in: query, schema: {type: string}, description: "Keeps only the resolves of this service."}
    cause: {name: cause, in: query, schema: {type: string}, description: "That of its last `pending`."}
    status: {name: status, in: query, schema: {enum: [ready, cordoned, draining, down]}}
    reserved: {name: reserved, in: query, schema: {enum: [0, 1], default: 0}, description: "1 keeps those with bandwidth reserved."}
    since: {name: since, in: query, schema: {type: string}, description: "RFC 3339, or how long ago, as in `30d`."}
    until: {name: until, in: query, schema: {type: string}, description: "RFC 3339, or how long ago, as in `30d`."}
    at: {name: at, in: query, schema: {type: string}, description: "Both `since` and `until`."}
    span: {name: span, in: query, schema: {type: integer, minimum: 60, maximum: 2592000, default: 3600}, description: "How many seconds back."}
  schemas:
    Time: {type: [string, "null"], format: date-time}
    Error:
      type: object
      properties:
        error: {type: string}
    Health:
      type: object
      properties:
        cell: {type: string}
        role: {enum: [starting, standby, loading, leader]}
        ready: {type: boolean}
        cannot: {type: array, items: {type: string}}
    Page:
      description: Pass `next` as `after`, until it is null.
      type: object
      properties:
        total: {type: integer}
        next: {type: [string, "null"]}
    Summary:
      description: "`nodes` counts by status, and `waiting` by cause."
      type: object
      properties:
        epoch: {type: integer}
        seq: {type: integer}
        strategy: {type: string}
        nodes: {type: object, additionalProperties: {type: integer}}
        requests: {type: integer}
        allocations: {type: integer}
        stopping: {type: integer}
        waiting: {type: object, additionalProperties: {type: integer}}
        resources: {type: object, additionalProperties: {$ref: "#/components/schemas/Resource"}}
    Heatmap:
      description: Columns with an entry for each node. `use` is a percentage.
      type: object
      properties:
        ids: {type: array, items: {type: string}}
        status: {type: array, items: {type: string}}
        use: {type: array, items: {type: [integer, "null"]}}
        cordons: {type: array, items: {$ref: "#/components/schemas/Cordon"}}
        closed_items: {type: array, items: {$ref: "#/components/schemas/ClosedItems"}}
    ClosedItems:
      type: object
      properties:
        id: {type: string}
        counts: {type: object, additionalProperties: {type: integer}}
    Resource:
      description: "`capacity` is the sum of `used`, `free` and `out_of_use`. Only a node in full and a listed pool have `holders` and `items`."
      type: object
      properties:
        kind: {type: string}
        capacity: {type: number}
        used: {type: number}
        free: {type: number}
        out_of_use: {type: number}
        deficit: {type: number}
        cleanup_timeout: {type: number}
        unit: {type: string}
        holders: {type: array, items: {$ref: "#/components/schemas/Holder"}}
        items: {type: array, items: {$ref: "#/components/schemas/HeldItem"}}
        ranges: {type: array, items: {type: array, items: {type: integer}}}
    Holder:
      type: object
      properties:
        request: {type: string}
        index: {type: integer}
        borrowed: {type: boolean}
        amount: {type: number}
        share: {type: number}
        handover: {$ref: "#/components/schemas/Handover"}
    Handover:
      description: Only a released allocation has this, until its holder confirms that it has stopped.
      type: object
      properties:
        allocation: {type: string}
        holder: {enum: [node, client], description: Who has to confirm.}
        since: {$ref: "#/components/schemas/Time"}
        overdue: {type: boolean, description: "Whether `--max-grace` has passed, or the node went down."}
    Stopping:
      type: object
      properties:
        allocation: {type: string}
        request: {type: string}
        index: {type: integer}
        node: {type: string}
        fence: {type: integer}
        grants: {type: object, additionalProperties: {$ref: "#/components/schemas/Grant"}}
        pools: {type: object, additionalProperties: {$ref: "#/components/schemas/Grant"}}
        handover: {$ref: "#/components/schemas/Handover"}
    StillStopping:
      description: The first 100.
      type: object
      properties:
        stopping: {type: array, items: {$ref: "#/components/schemas/Stopping"}}
        stopping_total: {type: integer}
    HeldItem:
      type: object
      properties:
        id: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        capacity: {type: number}
        unit: {type: string}
        status: {type: string}
        vanished: {type: boolean}
        holders: {type: array, items: {$ref: "#/components/schemas/Holder"}}
    Subject:
      description: A node by its `id`, an item of that node, or an item of a pool.
      type: object
      properties:
        id: {type: [string, "null"]}
        resource: {type: string}
        pool: {type: string}
        item: {type: string}
    Cordon:
      type: object
      allOf: [{$ref: "#/components/schemas/Subject"}]
      properties:
        type: {enum: [cordon, drain]}
        start_at: {$ref: "#/components/schemas/Time"}
        until: {$ref: "#/components/schemas/Time"}
        reason: {type: [string, "null"]}
        deadline: {type: [number, "null"]}
        let_finish: {type: boolean}
    Cleanup:
      type: object
      properties:
        allocation: {type: string}
        request: {type: string}
        index: {type: integer}
        node: {type: string}
    ItemStatus:
      type: object
      allOf: [{$ref: "#/components/schemas/Subject"}]
      properties:
        status: {enum: [ready, cordoned, draining, cleaning]}
        offered: {type: boolean}
        cordon: {anyOf: [{$ref: "#/components/schemas/Cordon"}, {type: "null"}]}
        planned: {type: array, items: {$ref: "#/components/schemas/Cordon"}}
        cleanups: {type: array, items: {$ref: "#/components/schemas/Cleanup"}}
    ItemStatuses:
      description: The first 256.
      type: object
      properties:
        item_statuses: {type: array, items: {$ref: "#/components/schemas/ItemStatus"}}
        item_statuses_total: {type: integer}
    Item:
      description: It has the first 20 of its holders.
      type: object
      allOf: [{$ref: "#/components/schemas/ItemStatus"}]
      properties:
        labels: {type: object, additionalProperties: {type: string}}
        capacity: {type: number}
        unit: {type: string}
        vanished: {type: boolean}
        holders: {type: array, items: {$ref: "#/components/schemas/Holder"}}
        holders_total: {type: integer}
    Node:
      type: object
      allOf: [{$ref: "#/components/schemas/ItemStatuses"}, {$ref: "#/components/schemas/StillStopping"}]
      properties:
        id: {type: string}
        status: {enum: [ready, cordoned, draining, down]}
        cordon: {anyOf: [{$ref: "#/components/schemas/Cordon"}, {type: "null"}]}
        planned: {type: array, items: {$ref: "#/components/schemas/Cordon"}}
        address: {type: [string, "null"]}
        site: {type: [string, "null"]}
        labels: {type: object, additionalProperties: {type: string}}
        taints: {type: array, items: {type: string}}
        reports: {type: boolean}
        machine: {type: [string, "null"]}
        instances: {type: integer}
        resources: {type: object, additionalProperties: {$ref: "#/components/schemas/Resource"}}
    NodeInFull:
      type: object
      allOf: [{$ref: "#/components/schemas/Node"}, {$ref: "#/components/schemas/Reservations"}]
      properties:
        allocations: {type: array, items: {$ref: "#/components/schemas/Allocation"}}
    Pool:
      type: object
      allOf: [{$ref: "#/components/schemas/Resource"}, {$ref: "#/components/schemas/ItemStatuses"}, {$ref: "#/components/schemas/StillStopping"}]
      properties:
        name: {type: string}
    Grant:
      description: An amount, whole items, or a share of one item.
      type: object
      properties:
        kind: {type: string}
        amount: {type: [number, "null"]}
        share: {type: [number, "null"]}
        items: {type: array, items: {type: string}}
        labels: {type: [object, "null"]}
        unit: {type: string}
    Place:
      description: A node or a site.
      type: object
      properties:
        node: {type: string}
        site: {type: string}
    Path:
      type: object
      properties:
        from: {$ref: "#/components/schemas/Place"}
        to: {$ref: "#/components/schemas/Place"}
        mbps: {type: number}
    Notice:
      type: object
      properties:
        reason: {type: string}
        by: {type: [string, "null"]}
        deadline: {$ref: "#/components/schemas/Time"}
    Allocation:
      type: object
      properties:
        allocation: {type: string}
        request: {type: string}
        index: {type: integer}
        node: {type: string}
        fence: {type: integer}
        holder: {enum: [node, client]}
        placed_at: {$ref: "#/components/schemas/Time"}
        started: {type: boolean}
        started_at: {$ref: "#/components/schemas/Time"}
        ends_at: {$ref: "#/components/schemas/Time"}
        interrupted_at: {$ref: "#/components/schemas/Time"}
        alternative: {$ref: "#/components/schemas/AlternativeIndex"}
        borrowed: {type: boolean}
        notice: {anyOf: [{$ref: "#/components/schemas/Notice"}, {type: "null"}]}
        grants: {type: object, additionalProperties: {$ref: "#/components/schemas/Grant"}}
        pools: {type: object, additionalProperties: {$ref: "#/components/schemas/Grant"}}
        reserved: {type: array, items: {$ref: "#/components/schemas/Path"}}
    Instance:
      type: object
      allOf: [{$ref: "#/components/schemas/Allocation"}]
      properties:
        tenant: {type: string}
    Reservation:
      description: Its times are null while it waits for work with no limit.
      type: object
      properties:
        purpose: {enum: [hold, eviction, booking]}
        request: {type: string}
        node: {type: string}
        keeps_node: {type: boolean, description: False if it keeps only part of a pool or a quota.}
        instances: {type: integer}
        alternative: {$ref: "#/components/schemas/AlternativeIndex"}
        grants: {type: object, additionalProperties: {$ref: "#/components/schemas/Grant"}}
        pools: {type: object, additionalProperties: {$ref: "#/components/schemas/Grant"}}
        start_at: {$ref: "#/components/schemas/Time"}
        ends_at: {$ref: "#/components/schemas/Time"}
    Reservations:
      description: The first 100.
      type: object
      properties:
        reservations: {type: array, items: {$ref: "#/components/schemas/Reservation"}}
        reservations_total: {type: integer}
    AlternativeIndex:
      description: An index into the request's `alternatives`. It is null if that lists none.
      type: [integer, "null"]
    Alternative:
      description: What it asks for is in the request's `body`.
      type: object
      properties:
        run_for: {type: [number, "null"]}
        after_waiting: {type: number}
        counts: {type: boolean, description: False until the request has waited for so long.}
        placed: {type: integer}
    Dependency:
      type: object
      properties:
        request: {type: string}
        "on": {type: string}
        met: {type: boolean}
        closed_as: {type: [string, "null"]}
    Blocked:
      description: The nodes that fail exactly these filters.
      type: object
      properties:
        filters: {type: array, items: {type: string}}
        nodes: {type: integer}
    Fix:
      type: object
      properties:
        relax: {type: array, items: {type: string}}
        suggest: {type: object}
        fit: {type: integer}
        nodes: {type: integer}
    Reason:
      type: object
      properties:
        cause: {type: string}
        possible: {type: boolean}
        message: {type: string}
        nodes: {type: integer}
        blocked: {type: array, items: {$ref: "#/components/schemas/Blocked"}}
        fixes: {type: array, items: {$ref: "#/components/schemas/Fix"}}
        expected_start: {$ref: "#/components/schemas/Time"}
        alternative: {$ref: "#/components/schemas/AlternativeIndex"}
    Request:
      description: A request, a service's instances, or a resolve. Only a resolve has the fields from `service` on.
      type: object
      properties:
        id: {type: string}
        type: {enum: [allocate, service, resolve]}
        status: {enum: [placed, booked, partly placed, partly booked, pending, resolved]}
        tenant: {type: [string, "null"]}
        priority: {type: integer}
        count: {type: integer}
        placed: {type: integer}
        unplaced: {type: integer}
        booked: {type: integer}
        evicting: {type: integer}
        finished: {type: integer}
        failed: {type: integer}
        borrowed: {type: integer}
        stopping_total: {type: integer}
        holder: {enum: [node, client]}
        locked: {type: boolean, description: Whether it obeys only its own token.}
        retries: {anyOf: [{type: [integer, "null"]}, {const: unlimited}]}
        max_running: {type: [integer, "null"]}
        on_failure: {enum: [close, continue]}
        alternatives: {type: array, items: {$ref: "#/components/schemas/Alternative"}}
        after: {type: array, items: {$ref: "#/components/schemas/Dependency"}}
        nodes: {type: array, items: {type: string}}
        run_for: {type: [number, "null"]}
        grace: {type: number}
        start_at: {$ref: "#/components/schemas/Time"}
        ends_at: {$ref: "#/components/schemas/Time"}
        since: {$ref: "#/components/schemas/Time"}
        body: {type: object}
        meta: {type: object, additionalProperties: {type: string}}
        pending: {$ref: "#/components/schemas/Reason"}
        service: {type: string}
        allocation: {type: [string, "null"]}
        from: {anyOf: [{$ref: "#/components/schemas/Place"}, {type: "null"}]}
        perf: {type: object, additionalProperties: {type: number}}
        avoid: {type: array, items: {type: string}}
        reserved: {type: array, items: {$ref: "#/components/schemas/Path"}}
    Waiter:
      description: "`explained_at` is when `pending` was published."
      type: object
      allOf: [{$ref: "#/components/schemas/Request"}]
      properties:
        explained_at: {$ref: "#/components/schemas/Time"}
    Amount:
      type: object
      properties:
        amount: {type: number}
        unit: {type: string}
    Running:
      description: "`held` is the sum over its instances."
      type: object
      properties:
        id: {type: string}
        tenant: {type: string}
        priority: {type: integer}
        placed: {type: integer}
        unplaced: {type: integer}
        borrowed: {type: integer}
        placed_at: {$ref: "#/components/schemas/Time"}
        ends_at: {$ref: "#/components/schemas/Time"}
        held: {type: object, additionalProperties: {$ref: "#/components/schemas/Amount"}}
    Advice:
      description: A verified change that places the request.
      type: object
      properties:
        text: {type: string}
        nodes: {type: integer}
        instances: {type: integer}
    Move:
      type: object
      properties:
        request: {type: string}
        index: {type: integer}
        node: {type: string}
        to: {type: string}
    Awaited:
      type: object
      properties:
        request: {type: string}
        instances: {type: integer}
        node: {type: string}
        leaves_at: {$ref: "#/components/schemas/Time"}
        handover: {$ref: "#/components/schemas/Handover"}
    Obstacle:
      description: One that is stopping has `handover`, in place of `tenant` and `priority`.
      type: object
      properties:
        request: {type: string}
        tenant: {type: string}
        priority: {type: integer}
        resource: {type: string}
        amount: {type: number}
        unit: {type: string}
        handover: {$ref: "#/components/schemas/Handover"}
    Verdict:
      type: object
      properties:
        filter: {type: string}
        passes: {type: boolean}
        problem: {type: string}
        fix: {type: [string, "null"]}
        holders: {type: array, items: {$ref: "#/components/schemas/Obstacle"}}
    Miss:
      type: object
      properties:
        node: {type: string}
        fails: {type: array, items: {$ref: "#/components/schemas/Verdict"}}
    Verdicts:
      type: object
      properties:
        id: {type: string}
        filters: {type: array, items: {$ref: "#/components/schemas/Verdict"}}
        alternative: {$ref: "#/components/schemas/AlternativeIndex"}
    Waiting:
      type: object
      allOf: [{$ref: "#/components/schemas/Reason"}]
      properties:
        seconds: {type: number}
        position: {type: integer}
        queue: {type: integer}
        holds: {type: array, items: {type: string}}
        promised: {type: boolean}
        waits_for: {type: array, items: {$ref: "#/components/schemas/Awaited"}}
        waits_for_total: {type: integer}
        behind: {type: array, items: {type: string}}
        behind_total: {type: integer}
        left_out: {type: integer}
        nearest: {type: array, items: {$ref: "#/components/schemas/Miss"}}
        advice: {type: array, items: {$ref: "#/components/schemas/Advice"}}
        hints: {type: array, items: {type: string}}
        moves: {type: array, items: {$ref: "#/components/schemas/Move"}}
    Match:
      type: object
      properties:
        resources: {type: array, items: {type: string}}
        label: {type: string}
        required: {type: boolean}
    Placement:
      description: Only a service's has the fields that a service adds to an allocation.
      type: object
      allOf: [{$ref: "#/components/schemas/ServiceInstance"}]
      properties:
        ranked_by: {type: string}
        item_statuses: {type: array, items: {$ref: "#/components/schemas/ItemStatus"}}
    OpenRequest:
      type: object
      allOf: [{$ref: "#/components/schemas/Request"}, {$ref: "#/components/schemas/Reservations"}, {$ref: "#/components/schemas/StillStopping"}]
      properties:
        waiting: {$ref: "#/components/schemas/Waiting"}
        allocations: {type: array, items: {$ref: "#/components/schemas/Placement"}}
        match: {type: array, items: {$ref: "#/components/schemas/Match"}}
        replace_on_item_loss: {type: boolean}
        units: {type: object, additionalProperties: {type: string}}
        of_service: {$ref: "#/components/schemas/ServiceSummary"}
        node: {$ref: "#/components/schemas/Verdicts"}
    End:
      type: object
      properties:
        reason: {type: string}
        code: {type: [integer, "null"]}
        allocations: {type: integer}
    ClosedRequest:
      type: object
      allOf: [{$ref: "#/components/schemas/RequestRecord"}, {$ref: "#/components/schemas/StillStopping"}]
      properties:
        id: {type: string}
        type: {type: string}
        status: {const: closed}
        body: {type: [object, "null"]}
        ends: {type: array, items: {$ref: "#/components/schemas/End"}}
        allocations: {type: array, items: {$ref: "#/components/schemas/AllocationRecord"}}
        after: {type: array, items: {$ref: "#/components/schemas/Dependency"}}
        kept_for: {type: number}
    StoppingOnly:
      description: A stopping allocation, or a closed request of which history has no record.
      type: object
      allOf: [{$ref: "#/components/schemas/StillStopping"}]
      properties:
        id: {type: string}
        status: {const: stopping}
    Why:
      anyOf: [{$ref: "#/components/schemas/OpenRequest"}, {$ref: "#/components/schemas/ClosedRequest"}, {$ref: "#/components/schemas/StoppingOnly"}]
    Booking:
      description: A booking, or a cordon or a drain that has times.
      type: object
      allOf: [{$ref: "#/components/schemas/Subject"}, {$ref: "#/components/schemas/Reservations"}]
      properties:
        type: {enum: [booking, cordon, drain]}
        status: {type: string}
        tenant: {type: string}
        count: {type: integer}
        placed: {type: integer}
        booked: {type: integer}
        nodes: {type: array, items: {type: string}}
        start_at: {$ref: "#/components/schemas/Time"}
        ends_at: {$ref: "#/components/schemas/Time"}
        until: {$ref: "#/components/schemas/Time"}
        reason: {type: [string, "null"]}
        deadline: {type: [number, "null"]}
        let_finish: {type: boolean}
    Span:
      description: A cordon or a drain has `cordon`, and the others a `request`.
      type: object
      properties:
        kind: {enum: [running, hold, eviction, booking, drain, cordon]}
        start_at: {$ref: "#/components/schemas/Time"}
        ends_at: {$ref: "#/components/schemas/Time"}
        request: {type: string}
        tenant: {type: string}
        instances: {type: integer}
        cordon: {$ref: "#/components/schemas/Cordon"}
    Found:
      type: object
      allOf: [{$ref: "#/components/schemas/Subject"}]
      properties:
        kind: {enum: [request, node, tenant, pool, service, item]}
        name: {type: string}
    Guarantee:
      type: object
      properties:
        capacity: {type: number}
        guaranteed: {type: number}
        borrowed: {type: number}
        lent: {type: number}
        unit: {type: string}
    ScopedLimit:
      type: object
      properties:
        resource: {type: string}
        where: {type: array, items: {type: object}}
        name: {type: string}
        limit: {type: number}
        used: {type: number}
    ScopedGuarantee:
      type: object
      properties:
        resource: {type: string}
        where: {type: array, items: {type: object}}
        name: {type: string}
        amount: {type: number}
        used: {type: number}
    Tenant:
      description: Its figures include those of the tenants below it.
      type: object
      properties:
        tenant: {type: string}
        parent: {type: [string, "null"]}
        instances: {type: integer}
        max_instances: {type: [integer, "null"]}
        used: {type: object, additionalProperties: {type: number}}
        limits: {type: object, additionalProperties: {type: number}}
        guaranteed: {type: object, additionalProperties: {type: number}}
        borrowed: {type: object, additionalProperties: {type: number}}
        lent: {type: object, additionalProperties: {type: number}}
        overcommitted: {type: object, additionalProperties: {$ref: "#/components/schemas/Guarantee"}}
        weight: {type: number}
        share: {type: [number, "null"]}
        waiting: {type: integer}
        max_priority: {type: [integer, "null"]}
        scoped_limits: {type: array, items: {$ref: "#/components/schemas/ScopedLimit"}}
        scoped_guarantees: {type: array, items: {$ref: "#/components/schemas/ScopedGuarantee"}}
        units: {type: object, additionalProperties: {type: string}}
    Series:
      description: The most that was held at once in each of 60 steps, and how much of that is above the present guarantee.
      type: object
      properties:
        used: {type: array, items: {type: number}}
        borrowed: {type: array, items: {type: number}}
        guaranteed: {type: [number, "null"]}
        unit: {type: string}
    Trend:
      description: Work that ended before `known_from`, if that is set, is left out.
      type: object
      properties:
        tenant: {type: string}
        since: {$ref: "#/components/schemas/Time"}
        until: {$ref: "#/components/schemas/Time"}
        known_from: {$ref: "#/components/schemas/Time"}
        resources: {type: object, additionalProperties: {$ref: "#/components/schemas/Series"}}
    Gist:
      type: object
      properties:
        id: {type: string}
        since: {$ref: "#/components/schemas/Time"}
        cause: {type: string}
        possible: {type: boolean}
        message: {type: string}
    ServiceSummary:
      type: object
      properties:
        name: {type: string}
        image: {type: [string, "null"]}
        tenant: {type: string}
        allocation: {type: object}
        perf: {type: object, additionalProperties: {type: number}}
        min_instances: {type: integer}
        max_instances: {type: [integer, "null"]}
        callers_per_instance: {type: [integer, "null"]}
        replace_on_change: {type: boolean}
        await_start: {type: boolean}
        idle_ttl: {type: [number, "null"]}
        pending: {anyOf: [{$ref: "#/components/schemas/Gist"}, {type: "null"}]}
        awaited_successor: {type: [string, "null"]}
        waiting_resolves: {type: integer}
        first_waiting: {anyOf: [{$ref: "#/components/schemas/Gist"}, {type: "null"}]}
    ServiceInstance:
      type: object
      allOf: [{$ref: "#/components/schemas/Allocation"}]
      properties:
        image: {type: [string, "null"]}
        resolves: {type: integer}
        outdated: {type: boolean}
        starting: {type: boolean}
        replaces: {type: [string, "null"]}
        avoided_by: {type: integer}
        node_down: {type: boolean}
    Service:
      type: object
      allOf: [{$ref: "#/components/schemas/ServiceSummary"}]
      properties:
        instances: {type: array, items: {$ref: "#/components/schemas/ServiceInstance"}}
    ServedPaths:
      description: An instance, and the 20 paths on which its callers have reserved most.
      type: object
      allOf: [{$ref: "#/components/schemas/ServiceInstance"}]
      properties:
        callers_reserved: {type: array, items: {$ref: "#/components/schemas/Path"}}
        callers_reserved_total: {type: integer}
    Link:
      type: object
      properties:
        from: {$ref: "#/components/schemas/Place"}
        to: {$ref: "#/components/schemas/Place"}
        metric: {enum: [rtt_ms, bandwidth_mbps]}
        basis: {enum: [measured, derived, unmeasured]}
        value: {type: [number, "null"]}
        measured_at: {$ref: "#/components/schemas/Time"}
        age: {type: [number, "null"]}
        ttl: {type: [number, "null"]}
        reserved_mbps: {type: [number, "null"]}
        left_mbps: {type: [number, "null"]}
    RequestRecord:
      type: object
      properties:
        request: {type: string}
        tenant: {type: string}
        reason: {type: string}
        count: {type: integer}
        finished: {type: integer}
        failed: {type: integer}
        opened_at: {$ref: "#/components/schemas/Time"}
        closed_at: {$ref: "#/components/schemas/Time"}
        meta: {type: object, additionalProperties: {type: string}}
    AllocationRecord:
      type: object
      properties:
        allocation: {type: string}
        request: {type: string}
        index: {type: integer}
        tenant: {type: string}
        node: {type: string}
        grants: {type: object, additionalProperties: {$ref: "#/components/schemas/Grant"}}
        pools: {type: object, additionalProperties: {$ref: "#/components/schemas/Grant"}}
        placed_at: {$ref: "#/components/schemas/Time"}
        started_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        reason: {type: [string, "null"]}
        by: {type: [string, "null"]}
        code: {type: [integer, "null"]}
        message: {type: [string, "null"]}
    History:
      type: object
      properties:
        requests: {type: array, items: {$ref: "#/components/schemas/RequestRecord"}}
        allocations: {type: array, items: {$ref: "#/components/schemas/AllocationRecord"}}
        more: {type: boolean}
        kept_for: {type: number}
        dropped_before: {$ref: "#/components/schemas/Time"}
    Hours:
      type: object
      properties:
        tenant: {type: string}
        resource: {type: string}
        hours: {type: number}
        running_hours: {type: number}
        unit: {type: string}
    Usage:
      type: object
      properties:
        since: {$ref: "#/components/schemas/Time"}
        until: {$ref: "#/components/schemas/Time"}
        kept_for: {type: number}
        items: {type: array, items: {$ref: "#/components/schemas/Hours"}}
    Snapshot:
      description: The events are those of the AsyncAPI document that `allot schema` prints.
      type: object
      properties:
        epoch: {type: integer}
        seq: {type: integer}
        offset: {type: integer}
        placed: {type: array, items: {type: object}}
        booked: {type: array, items: {type: object}}
        pending: {type: array, items: {type: object}}
    Position:
      description: Its place in the list, from 1.
      type: object
      properties:
        position: {type: integer}
    NodePage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Node"}}
    RequestPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Request"}}
    RunningPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Running"}}
    AllocationPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Allocation"}}
    WaiterPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/Waiter"}, {$ref: "#/components/schemas/Position"}]}}
    BookingPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/Booking"}, {$ref: "#/components/schemas/Position"}]}}
    TenantPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Tenant"}}
        guarantees: {type: object, additionalProperties: {$ref: "#/components/schemas/Guarantee"}}
    PoolPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Pool"}}
    ServicePage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Service"}}
    LinkPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Link"}}
    SpanPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/Span"}, {$ref: "#/components/schemas/Position"}]}}
    FoundPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/Found"}, {$ref: "#/components/schemas/Position"}]}}
        more: {type: boolean}
    ItemStatusPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/ItemStatus"}, {$ref: "#/components/schemas/Position"}]}}
    ServiceInFull:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}, {$ref: "#/components/schemas/ServiceSummary"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/ServedPaths"}, {$ref: "#/components/schemas/Position"}]}}
    InstancePage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/Instance"}, {$ref: "#/components/schemas/Position"}]}}
    StoppingPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/Stopping"}, {$ref: "#/components/schemas/Position"}]}}
    ReservationPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/Reservation"}, {$ref: "#/components/schemas/Position"}]}}
    ItemPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {allOf: [{$ref: "#/components/schemas/Item"}, {$ref: "#/components/schemas/Position"}]}}
    ClosedPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/RequestRecord"}}
        kept_for: {type: number}
    EndedPage:
      type: object
      allOf: [{$ref: "#/components/schemas/Page"}]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/AllocationRecord"}}
        kept_for: {type: number}
