openapi: 3.0.3
info:
  title: Lockstep
  version: "1"
  description: |
    The API of Consul-Terraform-Sync, with more routes and fields. Fields may be added in any release.
    In a cluster, any member answers for every task. Any request but a GET takes the parameter `comment`, for the audit.
    A token with labels gets only the tasks that have them, and 404 for any other.
    A body is at most 1 MiB.

    A request to run, approve or destroy is refused while Consul fails the task's queries. One that is accepted waits for the
    run in progress and for the state's lock. If Consul goes away, the daemon stops or the task moves first, a caller who waits
    is told. The run is then made later, an approval is stored for it, and a destroy is called off; after a move, a destroy
    is made again for a caller who waits. Requests wait in memory, so a daemon that is killed drops them.
security:
  - token: []
  - {}

paths:
  /v1/health:
    get:
      summary: Whether Consul can be used. Needs neither a token nor a certificate.
      security: []
      responses:
        "200": { description: Healthy., content: { application/json: { schema: { type: object, additionalProperties: false } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/status:
    get:
      summary: Counts of tasks, and Consul's health.
      responses:
        "200": { description: The counts., content: { application/json: { schema: { $ref: "#/components/schemas/Overall" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/status/tasks:
    get:
      summary: Every task's status. Plans come without their text.
      parameters: [{ $ref: "#/components/parameters/label" }, { $ref: "#/components/parameters/include" }, { $ref: "#/components/parameters/status" }]
      responses:
        "200": { $ref: "#/components/responses/Statuses" }
        default: { $ref: "#/components/responses/Error" }

  /v1/status/tasks/{name}:
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: One task's status.
      parameters: [{ $ref: "#/components/parameters/include" }, { $ref: "#/components/parameters/status" }]
      responses:
        "200": { $ref: "#/components/responses/Statuses" }
        default: { $ref: "#/components/responses/Error" }

  /v1/status/cluster:
    get:
      summary: The members. A single daemon is a cluster of one, with no name.
      responses:
        "200": { description: The members., content: { application/json: { schema: { $ref: "#/components/schemas/Cluster" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/gate/live:
    get:
      summary: Whether every selected task that watches each instance has it on its device, as Consul has it.
      parameters: &gate
        - { name: instance, in: query, required: true, schema: { $ref: "#/components/schemas/Strings" }, description: "An ID, a key or ADDRESS:PORT. May be repeated, up to 100 times." }
        - { name: task, in: query, schema: { $ref: "#/components/schemas/Strings" }, description: A task or a set to go by. May be repeated. }
        - { $ref: "#/components/parameters/label" }
        - { name: wait, in: query, schema: { $ref: "#/components/schemas/Duration" }, description: "Wait this long for a success, up to 10m. That ends an eager buffer period in which the instance's change waits." }
      responses: &verdicts
        "200": { description: It is so., content: { application/json: { schema: { $ref: "#/components/schemas/Verdicts" } } } }
        "503": { description: "It is not so, or not known to be.", content: { application/json: { schema: { $ref: "#/components/schemas/Verdicts" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/gate/gone:
    get:
      summary: Whether no selected task has any of the instances, on its device or in Consul.
      parameters: *gate
      responses: *verdicts

  /v1/tasks:
    get:
      summary: Every task, as configured, in `tasks`.
      parameters: [{ $ref: "#/components/parameters/label" }]
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: Create a task.
      description: |
        Answers 201 with `task`. With `run=now` it runs the task first; if that run fails without having
        changed anything, the task is not created. With `run=inspect` it answers 200 with `run`, and keeps nothing.
      parameters: [{ $ref: "#/components/parameters/run" }]
      requestBody: { $ref: "#/components/requestBodies/Task" }
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        "201": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}:
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: One task, as configured, with its `origin`.
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }
    put:
      summary: Replace a task's definition.
      description: |
        Just what a GET gave changes nothing. A masked variable or argument keeps its value, and any other mask is refused.
        Without `secret_values`, the task keeps those that it has. A set's task can't be replaced.
      parameters: [{ $ref: "#/components/parameters/run" }]
      requestBody: { $ref: "#/components/requestBodies/Task" }
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }
    patch:
      summary: Enable or disable a task. Answers `{}`, or `inspect` with `run=inspect`.
      parameters: [{ $ref: "#/components/parameters/run" }]
      requestBody:
        required: true
        content: { application/json: { schema: { type: object, required: [enabled], properties: { enabled: { type: boolean } } } } }
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      summary: Delete a task once it is not running.
      parameters:
        - { name: destroy, in: query, schema: { type: boolean }, description: "Destroy its infrastructure first, and remove its state and folder." }
        - { name: run, in: query, schema: { type: string, enum: [inspect] }, description: "With destroy, only return the plan, in `inspect`." }
        - { name: plan, in: query, schema: { type: string }, description: "With destroy, go ahead only if this is still the plan's ID." }
        - { $ref: "#/components/parameters/override" }
        - { $ref: "#/components/parameters/only" }
        - { $ref: "#/components/parameters/wait" }
      responses: &submitted
        "200": { $ref: "#/components/responses/Reply" }
        "202": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/inputs:
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: What the task's module would be given now, in `inputs`.
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/placements:
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: Where each of the task's instances stands, in `placements`.
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/timeline:
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: What the task's last 20 runs that moved an instance have done to each, for at most 50 instances.
      responses:
        "200":
          description: A lane for each instance. A span lasts until the next.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [lanes]
                properties:
                  omitted: { type: integer }
                  lanes:
                    type: array
                    items:
                      type: object
                      additionalProperties: false
                      properties:
                        key: { type: string }
                        id: { type: string }
                        service: { type: string }
                        spans:
                          type: array
                          items:
                            type: object
                            additionalProperties: false
                            required: [state]
                            properties:
                              state: { type: string, enum: [waiting, live, draining, unsure, gone] }
                              from: { $ref: "#/components/schemas/Time" }
                              run: { type: string }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/outputs:
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: The outputs of the task's module, in `outputs`. A sensitive one has no value.
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/runs:
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: The task's runs, newest first, in `runs`. One in progress is included.
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/runs/{id}:
    parameters: [{ $ref: "#/components/parameters/name" }, { $ref: "#/components/parameters/id" }]
    get:
      summary: One run. Answers 503 if it is not stored and the task's member does not answer.
      responses:
        "200": { description: The run., content: { application/json: { schema: { $ref: "#/components/schemas/Event" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/runs/{id}/log:
    parameters: [{ $ref: "#/components/parameters/name" }, { $ref: "#/components/parameters/id" }]
    get:
      summary: What Terraform printed, with secrets masked.
      parameters: [{ name: follow, in: query, schema: { type: boolean }, description: Go on until the run ends. }]
      responses:
        "200": { description: The output., content: { text/plain: { schema: { type: string } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/run:
    parameters: [{ $ref: "#/components/parameters/name" }]
    post:
      summary: Run the task now.
      parameters:
        - $ref: "#/components/parameters/wait"
        - $ref: "#/components/parameters/override"
        - $ref: "#/components/parameters/only"
        - name: join
          in: query
          description: Take the run in progress instead, if it is the first since the task was started, created or changed.
          schema: { type: boolean }
      responses: *submitted

  /v1/tasks/{name}/preview:
    parameters: [{ $ref: "#/components/parameters/name" }]
    post:
      summary: Plan the task's next run, in `inspect`, as it would be once a hold with no plan is approved. It changes nothing.
      requestBody: { $ref: "#/components/requestBodies/Decision" }
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/upgrade:
    parameters: [{ $ref: "#/components/parameters/name" }]
    post:
      summary: Run the task with the newest module and providers that it allows.
      parameters:
        - { $ref: "#/components/parameters/wait" }
        - { $ref: "#/components/parameters/override" }
        - { $ref: "#/components/parameters/only" }
        - &onlyPlan { name: run, in: query, description: Only plan it., schema: { type: string, enum: [inspect] } }
        - &versions { name: versions, in: query, description: The ID of the only versions to take up., schema: { type: string } }
        - { name: rollout, in: query, description: "Puts the versions on trial under this ID, until /keep or /rollback. It needs `to`.", schema: { type: string } }
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                to: { $ref: "#/components/schemas/Versions" }
                comment: { type: string }
      responses: *submitted

  /v1/tasks/{name}/rollback:
    parameters: [{ $ref: "#/components/parameters/name" }]
    post:
      summary: Run the task with its previous module and providers, and today's instances. 400 if it has none.
      parameters:
        - { $ref: "#/components/parameters/wait" }
        - { $ref: "#/components/parameters/override" }
        - { $ref: "#/components/parameters/only" }
        - *onlyPlan
        - *versions
        - { name: rollout, in: query, description: Only if this rollout has brought the task's versions., schema: { type: string } }
      responses: *submitted

  /v1/tasks/{name}/keep:
    parameters: [{ $ref: "#/components/parameters/name" }]
    post:
      summary: End the trial of the versions that a rollout has brought.
      parameters: [{ name: rollout, in: query, required: true, schema: { type: string } }]
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/versions:
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: The versions that the task keeps, and those that a rollback returns to.
      responses:
        "200":
          description: The versions.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                properties:
                  current: { $ref: "#/components/schemas/Versions" }
                  previous: { $ref: "#/components/schemas/Versions" }
                  rollout: { type: string, description: "The one that has brought them and has not passed yet, or that they were rolled back from." }
                  rolled_back: { type: boolean }
                  unproven: { type: boolean, description: No apply has succeeded with them yet. }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/approve:
    parameters: [{ $ref: "#/components/parameters/name" }]
    post:
      summary: Let a held task go ahead.
      parameters: [{ $ref: "#/components/parameters/override" }, { $ref: "#/components/parameters/only" }, { $ref: "#/components/parameters/wait" }]
      requestBody: { $ref: "#/components/requestBodies/Decision" }
      responses: *submitted

  /v1/tasks/{name}/reject:
    parameters: [{ $ref: "#/components/parameters/name" }]
    post:
      summary: Turn the held plan down, and withdraw any approval that has not been used.
      requestBody: { $ref: "#/components/requestBodies/Decision" }
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/tasks/{name}/cancel:
    parameters: [{ $ref: "#/components/parameters/name" }]
    post:
      summary: Interrupt the run in progress. Answers 400 if there is none.
      parameters: [{ name: run_id, in: query, schema: { type: string }, description: Answer 400 unless this is the run in progress. }]
      responses:
        "202": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/instances:
    get:
      summary: Which tasks apply an address, an instance, a service or a node, and when each instance came, changed and left.
      parameters: [{ name: q, in: query, required: true, schema: { type: string } }, { name: limit, in: query, schema: { type: integer, default: 200 } }]
      responses:
        "200": { description: The instances., content: { application/json: { schema: { $ref: "#/components/schemas/Stories" } } } }
        default: { $ref: "#/components/responses/Error" }

  /v1/audit:
    get:
      summary: What operators have asked for and what was denied, newest first, in `acts`. If there are more, it has `next`.
      parameters:
        - { name: task, in: query, schema: { type: string }, description: "Keep the acts on this task, and the pauses that covered it." }
        - { name: action, in: query, schema: { type: string } }
        - { name: by, in: query, schema: { type: string }, description: "Any part of the caller's description, in any case." }
        - { name: outcome, in: query, schema: { $ref: "#/components/schemas/Strings" }, description: "accepted, refused or denied. May be repeated." }
        - { name: before, in: query, schema: { type: string }, description: "The ID of an act, such as `next` of the page before." }
        - { name: limit, in: query, schema: { type: integer, default: 100 } }
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/pause:
    post:
      summary: Pause every task, or those with some labels. Answers `pause`, their names in `paused`, and in `finishing` those whose runs had begun.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [reason]
              properties:
                reason: { type: string }
                labels: { $ref: "#/components/schemas/StringMap" }
                for: { $ref: "#/components/schemas/Duration" }
      responses: &replied
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      summary: End the pauses that have just these labels, or else every pause. Answers them, in `resumed`.
      parameters:
        - { $ref: "#/components/parameters/label" }
        - { name: unlabelled, in: query, description: End only the pauses that have no labels., schema: { type: boolean } }
      responses: *replied

  /v1/pause/{id}:
    parameters: [{ $ref: "#/components/parameters/id" }]
    delete:
      summary: End one pause, and answer it in `resumed`. Answers 400 if it is not on.
      responses: *replied

  /v1/reload:
    post:
      summary: Read the configuration again. Answers `need_restart`, or 400 if it is refused.
      parameters:
        - { name: wait, in: query, description: "Answer with `runs` once the changed tasks have run, or with 500 if one has not succeeded.", schema: { type: boolean } }
      responses:
        "200": { $ref: "#/components/responses/Reply" }
        default: { $ref: "#/components/responses/Error" }

  /v1/openapi.yaml:
    get:
      summary: This file.
      responses:
        "200": { description: This file., content: { application/yaml: {} } }
        default: { $ref: "#/components/responses/Error" }

  /metrics:
    get:
      summary: Prometheus metrics.
      responses:
        "200": { description: The metrics., content: { text/plain: { schema: { type: string } } } }
        default: { $ref: "#/components/responses/Error" }

  /ui/:
    get:
      summary: The dashboard.
      responses:
        "200": { description: Its page., content: { text/html: {} } }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: "Required where api_token_file or api_token is set. Elsewhere, all but root and the daemon's own user on loopback get only health, status and metrics." }

  parameters:
    name: { name: name, in: path, required: true, schema: { type: string } }
    id: { name: id, in: path, required: true, schema: { type: string } }
    include: { name: include, in: query, schema: { type: string, enum: [events] }, description: "Add the last five events, newest first." }
    status: { name: status, in: query, schema: { $ref: "#/components/schemas/Health" }, description: Keep only tasks with this status. }
    run: { name: run, in: query, schema: { type: string, enum: [now, inspect] } }
    label: { name: label, in: query, schema: { $ref: "#/components/schemas/Strings" }, description: "NAME=VALUE, for the tasks with that label. May be repeated." }
    override: { name: override, in: query, schema: { type: boolean }, description: Go ahead although the task is frozen or paused. }
    only: { name: only, in: query, schema: { $ref: "#/components/schemas/Strings" }, description: "With override, pass only the causes of the gate that have these IDs. May be repeated." }
    wait: { name: wait, in: query, schema: { type: boolean }, description: "Answer 200 with `event` when the run has ended, and not 202 at once." }

  requestBodies:
    Task:
      required: true
      content: { application/json: { schema: { type: object, required: [task], properties: { task: { $ref: "#/components/schemas/Task" } } } } }
    Decision:
      content:
        application/json:
          schema:
            type: object
            properties:
              hold: { type: string, description: Act only if the hold has this ID. }
              plan: { type: string, description: Act only if the held plan has this ID. }
              comment: { type: string, description: For the audit. }
              state: { type: string, enum: [restore, fresh], description: Required for a state_conflict. }

  responses:
    Reply: { description: The fields that the route names., content: { application/json: { schema: { $ref: "#/components/schemas/Reply" } } } }
    Statuses:
      description: Statuses by task name.
      content: { application/json: { schema: { type: object, additionalProperties: { $ref: "#/components/schemas/TaskStatus" } } } }
    Error:
      description: 400, 401, 403, 404, 405, 413, 500 or 503.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [error, request_id]
            properties:
              error: { $ref: "#/components/schemas/Failure" }
              request_id: { type: string, format: uuid }

  schemas:
    Strings: { type: array, items: { type: string } }
    StringMap: { type: object, additionalProperties: { type: string } }
    CountMap: { type: object, additionalProperties: { type: integer } }
    Time: { type: string, format: date-time }
    Duration: { type: string, example: 30s }
    Health: { type: string, enum: [successful, errored, critical, unknown] }
    Result: { type: string, enum: [running, succeeded, failed, held, interrupted] }
    Origin: { type: string, enum: [file, api, file+api] }
    Action: { type: string, enum: [create, update, delete, replace, forget, import, move, invoke] }

    Failure:
      type: object
      nullable: true
      additionalProperties: false
      required: [message]
      properties:
        code: { type: string, description: Each has a heading in the troubleshooting page. }
        message: { type: string }
        address: { type: string }
        evidence: { $ref: "#/components/schemas/Strings" }
        advice: { type: string }
        subject: { type: string, description: A digest of the facts that an approval answers. }
        no_copy: { type: boolean, description: "In a state_conflict, the task's host has nothing to restore." }

    Reply:
      type: object
      additionalProperties: false
      properties:
        request_id: { type: string, format: uuid }
        task: { $ref: "#/components/schemas/Task" }
        tasks: { type: array, items: { $ref: "#/components/schemas/Task" } }
        origin: { $ref: "#/components/schemas/Origin" }
        run: { $ref: "#/components/schemas/Inspection" }
        inspect: { $ref: "#/components/schemas/Inspection" }
        event: { $ref: "#/components/schemas/Event" }
        runs: { type: array, items: { $ref: "#/components/schemas/Event" } }
        elsewhere: { $ref: "#/components/schemas/Strings" }
        need_restart: { $ref: "#/components/schemas/Strings" }
        paused: { $ref: "#/components/schemas/Strings" }
        finishing: { $ref: "#/components/schemas/Strings" }
        pause: { $ref: "#/components/schemas/Pause" }
        resumed: { type: array, items: { $ref: "#/components/schemas/Pause" } }
        acts: { type: array, items: { $ref: "#/components/schemas/Act" } }
        next: { type: string }
        removed: { $ref: "#/components/schemas/Strings" }
        outputs:
          type: object
          additionalProperties: { type: object, properties: { value: { nullable: true }, sensitive: { type: boolean } } }
        enabled_again: { $ref: "#/components/schemas/Strings" }
        placements: { type: array, items: { $ref: "#/components/schemas/Placement" } }
        inputs:
          type: object
          required: [services]
          properties:
            services: { type: object, additionalProperties: { type: object } }
            catalog_services: { type: object, additionalProperties: { $ref: "#/components/schemas/Strings" } }
            consul_kv: { $ref: "#/components/schemas/StringMap" }
            nodes: { type: object }
            intentions: { type: object }

    Versions:
      type: object
      additionalProperties: false
      properties:
        id: { type: string, description: "A digest of the module and the providers. Only what was planned or run has this, and a module_digest." }
        rollout: { type: string, description: The upgrade in waves that has asked for them. }
        rollback: { type: boolean, description: A rollback has. }
        module_digest: { type: string }
        module_commit: { type: string }
        providers: { type: object, additionalProperties: { type: string } }
        downloads:
          type: object
          description: Each downloaded module. The task's own is "module", and one that it calls "module.NAME".
          additionalProperties:
            type: object
            additionalProperties: false
            required: [request, digest]
            properties:
              request: { type: string, description: A digest of its source and its version constraint. }
              version: { type: string }
              commit: { type: string }
              digest: { type: string }

    Approval:
      type: object
      description: One that has been given, and not used yet.
      required: [by, code]
      properties:
        by: { type: string }
        code: { type: string }
        hold: { type: string }
        plan: { type: string }
        state: { type: string }
        expires: { $ref: "#/components/schemas/Time" }

    Inspection:
      type: object
      additionalProperties: false
      required: [changes_present, plan]
      properties:
        changes_present: { type: boolean }
        plan: { type: string }
        plan_id: { type: string }
        changes: { $ref: "#/components/schemas/Changes" }
        versions: { $ref: "#/components/schemas/Versions" }
        instances: { $ref: "#/components/schemas/Standings" }
        would_hold: { $ref: "#/components/schemas/Failure" }
        counts: { $ref: "#/components/schemas/Counts" }

    Overall:
      type: object
      additionalProperties: false
      required: [task_summary]
      properties:
        task_summary:
          type: object
          required: [status, enabled]
          properties:
            status: { $ref: "#/components/schemas/CountMap" }
            enabled: { $ref: "#/components/schemas/CountMap" }
            phase: { $ref: "#/components/schemas/CountMap" }
        version: { type: string }
        engine: { type: string }
        consul_failures: { type: integer, description: The enabled tasks whose error is that Consul is away or refuses them. }
        role: { type: string, enum: [read, operate, admin], description: The caller's. }
        labels: { $ref: "#/components/schemas/StringMap" }
        sets:
          type: array
          items: { type: object, properties: { name: { type: string }, error: { $ref: "#/components/schemas/Failure" } } }
        pauses: { type: array, items: { $ref: "#/components/schemas/Pause" } }
        consul_error: { $ref: "#/components/schemas/Failure" }

    Pause:
      type: object
      additionalProperties: false
      properties:
        id: { type: string }
        labels: { $ref: "#/components/schemas/StringMap" }
        reason: { type: string }
        by: { type: string }
        since: { $ref: "#/components/schemas/Time" }
        until: { $ref: "#/components/schemas/Time" }

    Cluster:
      type: object
      additionalProperties: false
      required: [cluster_name, members, request_id]
      properties:
        cluster_name: { type: string }
        configs_differ: { type: boolean }
        request_id: { type: string, format: uuid }
        members:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [id, service_name, healthy, leader, address]
            properties:
              id: { type: string }
              service_name: { type: string }
              healthy: { type: boolean }
              leader: { type: boolean, description: True of the oldest member. It has no more to do than the rest. }
              address: { type: string }
              config_digest: { type: string }
              tasks: { type: integer }

    TaskStatus:
      type: object
      additionalProperties: false
      required: [task_name, status, enabled, providers, services, events_url, phase, origin]
      properties:
        task_name: { type: string }
        status: { $ref: "#/components/schemas/Health" }
        enabled: { type: boolean }
        providers: { $ref: "#/components/schemas/Strings" }
        services: { $ref: "#/components/schemas/Strings" }
        events_url: { type: string }
        events: { type: array, items: { $ref: "#/components/schemas/Event" } }
        description: { type: string }
        phase: { type: string, enum: [idle, buffering, waiting, running, retrying, held, disabled] }
        detail: { type: string, description: What a waiting or buffering task waits for. }
        origin: { $ref: "#/components/schemas/Origin" }
        owner: { type: string, description: The member that runs it. }
        error: { $ref: "#/components/schemas/Failure" }
        drift: { $ref: "#/components/schemas/Plan" }
        current_run: { type: string }
        last_run: { $ref: "#/components/schemas/Time" }
        last_success: { $ref: "#/components/schemas/Time" }
        next_retry: { $ref: "#/components/schemas/Time" }
        out_of_step_since: { $ref: "#/components/schemas/Time" }
        labels: { $ref: "#/components/schemas/StringMap" }
        pending: { type: boolean, description: "Consul has news for the module which causes no run, as with a schedule." }
        versions: { $ref: "#/components/schemas/Versions" }
        unanswered: { type: boolean, description: "No member has spoken for the task, so this is only what was last stored." }
        set: { type: string, description: The task_set that has made it. }
        depends_on: { $ref: "#/components/schemas/Strings" }
        standings: { $ref: "#/components/schemas/CountMap" }
        instances: { $ref: "#/components/schemas/Standings" }
        gate:
          type: object
          additionalProperties: false
          properties:
            code: { type: string, enum: [frozen, paused, awaits_dependency] }
            reason: { type: string }
            until: { $ref: "#/components/schemas/Time" }
            allows: { $ref: "#/components/schemas/Strings" }
            causes:
              type: array
              description: Each freeze and pause. The gate has the code and the end of the one that lasts longest.
              items:
                type: object
                additionalProperties: false
                properties:
                  id: { type: string, description: "The pause's, or freeze:NAME." }
                  code: { type: string, enum: [frozen, paused] }
                  reason: { type: string }
                  until: { $ref: "#/components/schemas/Time" }
                  allows: { $ref: "#/components/schemas/Strings" }
        change_seconds: { type: array, items: { type: number }, description: How long the changes of the recent runs took from Consul to the device. }
        recent_results: { type: array, items: { $ref: "#/components/schemas/Result" } }
        hold:
          type: object
          additionalProperties: false
          required: [reason, since]
          properties:
            id: { type: string, description: Send it with an approval. }
            reason: { $ref: "#/components/schemas/Failure" }
            since: { $ref: "#/components/schemas/Time" }
            plan: { $ref: "#/components/schemas/Plan" }
            input: { type: string, description: A digest of the data that is held. }
            next: { type: array, items: { $ref: "#/components/schemas/Failure" }, description: "The other questions about the plan, each of which takes an approval." }
            resources: { type: integer, description: How many there were before any additions went in. }
            rejected_by: { type: string }
            swapped: { type: array, items: { type: string }, description: "The keys of instances that take each other's addresses. The plan takes them off the device, and the next adds them." }
            upgrade: { $ref: "#/components/schemas/Versions" }
        approval: { $ref: "#/components/schemas/Approval" }
        approvals: { type: array, items: { $ref: "#/components/schemas/Approval" }, description: "All that wait for a run, of which approval is the last." }
        approved_removal:
          type: object
          description: What is left of an approved removal that takes several runs.
          additionalProperties: false
          properties:
            by: { type: string }
            keys: { type: array, items: { type: string }, description: Of its instances. }
            destroys: { type: integer, description: The objects that it may still destroy. }
            expires: { $ref: "#/components/schemas/Time" }

    Standings:
      type: array
      description: The instances that the device does not certainly have as Consul does. The list of all tasks has only their counts, in `standings`.
      items: { $ref: "#/components/schemas/Standing" }

    Standing:
      type: object
      additionalProperties: false
      properties:
        key: { type: string }
        id: { type: string }
        service: { type: string }
        endpoint: { type: string }
        standing: { type: string, enum: [pending, waiting, missing, draining, kept, quarantined, gated, ordered] }
        on_device: { $ref: "#/components/schemas/Presence" }
        leaving: { type: boolean, description: Consul no longer has it. }
        reason: { type: string }
        run: { type: string, description: The run whose failure has caused a quarantine. }
        until: { $ref: "#/components/schemas/Time" }

    Presence: { type: string, enum: [absent, live, draining, unsure] }

    Placement:
      type: object
      additionalProperties: false
      required: [key, id, service, on_device]
      properties:
        key: { type: string }
        id: { type: string }
        service: { type: string }
        node: { type: string }
        in_consul: { type: string, description: "Its address and port there, unless it has left." }
        on_device: { $ref: "#/components/schemas/Presence" }
        at: { type: array, items: { type: string }, description: "The addresses and ports at which the device has it, or may have." }
        unsure_since: { $ref: "#/components/schemas/Time" }
        pending: { $ref: "#/components/schemas/Standing" }

    Verdicts:
      type: object
      additionalProperties: false
      required: [success, instances]
      properties:
        success: { type: boolean }
        instances:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [instance, result]
            properties:
              instance: { type: string }
              result: { type: string, enum: [reached, waiting, ambiguous, unknown], description: Waiting mends neither of the last two. }
              tasks: { type: array, items: { type: string }, description: Those that have it live. }
              obstacles:
                type: array
                items:
                  type: object
                  additionalProperties: false
                  required: [reason]
                  properties:
                    task: { type: string }
                    key: { type: string }
                    on_device: { $ref: "#/components/schemas/Presence" }
                    reason: { type: string }

    Stories:
      type: object
      additionalProperties: false
      required: [instances, tasks]
      properties:
        tasks: { $ref: "#/components/schemas/Strings" }
        omitted: { type: integer, description: Past the limit. }
        silent: { type: array, items: { type: string }, description: The tasks that no member has spoken for. }
        watching: { type: array, items: { type: string }, description: "The tasks that would take instances of such a service, and have none." }
        unanswered: { type: array, items: { type: string }, description: The members that did not say what their tasks apply. }
        instances:
          type: array
          items:
            type: object
            additionalProperties: false
            properties:
              task: { type: string }
              key: { type: string }
              id: { type: string }
              service: { type: string }
              endpoint: { type: string }
              on_device: { $ref: "#/components/schemas/Presence" }
              in_consul: { type: string, description: "Its address and port there, unless it has left." }
              unsure_since: { $ref: "#/components/schemas/Time" }
              applied: { type: boolean, description: "A run has put it on the device, and none is known to have taken it off." }
              pending: { type: boolean, description: "The device has yet to follow Consul, for no rule about single instances." }
              cause: { type: string, description: Why. }
              leaving: { type: boolean, description: "The task has it, and Consul no longer does." }
              orphaned: { type: boolean, description: "Its task was deleted, and it was never removed." }
              standing: { $ref: "#/components/schemas/Standing" }
              events:
                type: array
                items:
                  type: object
                  additionalProperties: false
                  properties:
                    time: { $ref: "#/components/schemas/Time" }
                    what: { type: string, enum: [came, found, changed, draining, kept, left] }
                    endpoint: { type: string }
                    was: { type: string }
                    interrupted: { type: boolean, description: "The run was killed, and may not have got that far." }
                    run: { type: string }
                    by: { type: string }
                    approved_by: { type: string }

    Act:
      type: object
      additionalProperties: false
      required: [id, time, by, action, outcome]
      properties:
        id: { type: string }
        time: { $ref: "#/components/schemas/Time" }
        by: { type: string }
        role: { type: string }
        action: { type: string }
        task: { type: string }
        tasks: { type: array, items: { type: string }, description: Those that a pause covered when it began or ended. }
        labels: { type: object, additionalProperties: { type: string }, description: "Of the task or the pause, at the time." }
        details: { $ref: "#/components/schemas/StringMap" }
        comment: { type: string }
        outcome: { type: string, enum: [accepted, refused, denied] }
        reason: { type: string }
        member: { type: string }
        request_id: { type: string }
        unrecorded: { type: integer, description: Denials before this act that came too fast to be kept. }

    Counts:
      type: object
      additionalProperties: false
      required: [add, change, destroy]
      properties:
        add: { type: integer }
        change: { type: integer }
        destroy: { type: integer }
        forget: { type: integer }
        import: { type: integer }
        move: { type: integer }
        invoke: { type: integer }

    Changes:
      type: array
      description: The first 500.
      items:
        type: object
        additionalProperties: false
        properties: { address: { type: string }, action: { $ref: "#/components/schemas/Action" } }

    Plan:
      type: object
      additionalProperties: false
      required: [id, counts]
      properties:
        id: { type: string, description: A digest of the changes. }
        essence: { type: string, description: The same without the values that it leaves as they are. }
        text: { type: string }
        counts: { $ref: "#/components/schemas/Counts" }
        changes: { $ref: "#/components/schemas/Changes" }
        adopts: { $ref: "#/components/schemas/Strings" }
        outputs_change: { type: boolean }
        resources: { type: integer }

    Names:
      type: object
      additionalProperties: false
      properties: { count: { type: integer }, first: { $ref: "#/components/schemas/Strings" } }

    Event:
      type: object
      additionalProperties: false
      required: [id, success, start_time, task_name, error, config, result, trigger, attempts]
      properties:
        id: { type: string, format: uuid }
        success: { type: boolean }
        start_time: { $ref: "#/components/schemas/Time" }
        end_time: { $ref: "#/components/schemas/Time" }
        task_name: { type: string }
        error: { $ref: "#/components/schemas/Failure" }
        config:
          type: object
          required: [providers, services, source]
          properties:
            providers: { $ref: "#/components/schemas/Strings" }
            services: { $ref: "#/components/schemas/Strings" }
            source: { type: string }
        task: { type: string }
        module: { type: string }
        providers: { $ref: "#/components/schemas/Strings" }
        services: { $ref: "#/components/schemas/Strings" }
        result: { $ref: "#/components/schemas/Result" }
        counts: { $ref: "#/components/schemas/Counts" }
        changes: { $ref: "#/components/schemas/Changes" }
        adopted: { $ref: "#/components/schemas/Strings" }
        drifted: { type: boolean }
        checkpoint: { type: string, enum: [resource, interval, end] }
        unanswered: { type: boolean, description: "It was in progress when it was last stored, and its member does not answer." }
        approved_plan: { $ref: "#/components/schemas/Plan" }
        approved_by: { type: string }
        member: { type: string }
        trigger:
          type: object
          additionalProperties: false
          required: [kind]
          properties:
            kind: { type: string, enum: [start, change, schedule, config, manual, approval, upgrade, rollback, retry, drift, destroy, recovered] }
            at: { $ref: "#/components/schemas/Time" }
            by: { type: string }
            overrides: { type: string, description: The freezes and pauses that it was asked to pass. }
            deltas:
              type: array
              items:
                type: object
                additionalProperties: false
                properties:
                  kind: { type: string, enum: [service, catalog, keys, nodes, intentions] }
                  name: { type: string }
                  added: { $ref: "#/components/schemas/Names" }
                  removed: { $ref: "#/components/schemas/Names" }
                  changed: { $ref: "#/components/schemas/Names" }
        attempts:
          type: array
          items:
            type: object
            additionalProperties: false
            properties:
              start_time: { $ref: "#/components/schemas/Time" }
              end_time: { $ref: "#/components/schemas/Time" }
              lock_wait_seconds: { type: number }
              engine_seconds: { type: number }
              queue_wait_seconds: { type: number, description: For a provider_limit or one of max_parallel_tasks. }
              init_seconds: { type: number, description: Readying the folder and starting the providers. }
              plan_seconds: { type: number }
              apply_seconds: { type: number, description: From the first change on. }
              provider_call_seconds: { type: number, description: The part of the attempt in which a hosted provider was answering. }
              parallelism: { type: integer }
              no_refresh: { type: boolean, description: It did not read the whole device. }
              error: { $ref: "#/components/schemas/Failure" }
        versions: { $ref: "#/components/schemas/Versions" }
        versions_untried: { type: boolean, description: "The versions were an upgrade's, which the task has not taken up." }
        provider_use:
          type: array
          items:
            type: object
            additionalProperties: false
            properties:
              address: { type: string }
              version: { type: string }
              hosted: { type: boolean }
              warm: { type: boolean, description: It had been started ahead of the run. }
              reason: { type: string, description: Why it was left to Terraform. }
              calls: { type: integer }
              call_seconds: { type: number }
              limit_wait_seconds: { type: number }
        settled: { $ref: "#/components/schemas/Strings" }
        in_doubt_omitted: { type: integer }
        in_doubt:
          type: array
          items:
            type: object
            additionalProperties: false
            properties:
              address: { type: string }
              action: { $ref: "#/components/schemas/Action" }
              id: { type: string }
              reason: { type: string }
              command: { type: string }

    Services:
      type: object
      additionalProperties: false
      properties:
        names: { $ref: "#/components/schemas/Strings" }
        regexp: { type: string }
        filter: { type: string }
        datacenter: { type: string }
        namespace: { type: string }
        datacenters: { $ref: "#/components/schemas/Strings" }
        peer: { type: string }
        cts_user_defined_meta: { $ref: "#/components/schemas/StringMap" }
        use_as_module_input: { type: boolean, description: Only in a condition. }
        service:
          type: array
          description: The settings of each of the names, where they come from older service blocks that differ.
          items:
            type: object
            additionalProperties: false
            required: [name]
            properties:
              name: { type: string }
              filter: { type: string }
              datacenter: { type: string }
              namespace: { type: string }
              cts_user_defined_meta: { $ref: "#/components/schemas/StringMap" }

    ConsulKV:
      type: object
      additionalProperties: false
      required: [path]
      properties:
        path: { type: string }
        recurse: { type: boolean }
        datacenter: { type: string }
        namespace: { type: string }
        use_as_module_input: { type: boolean, description: Only in a condition. }

    Nodes:
      type: object
      additionalProperties: false
      properties:
        filter: { type: string }
        datacenter: { type: string }
        use_as_module_input: { type: boolean, description: Only in a condition. }

    Intentions:
      type: object
      additionalProperties: false
      properties:
        source_regexp: { type: string }
        destination_regexp: { type: string }
        datacenter: { type: string }
        namespace: { type: string }
        use_as_module_input: { type: boolean, description: Only in a condition. }

    Task:
      type: object
      additionalProperties: false
      required: [name, module, condition]
      properties:
        name: { type: string }
        module: { type: string }
        description: { type: string }
        enabled: { type: boolean }
        version: { type: string }
        providers: { $ref: "#/components/schemas/Strings" }
        variables: { type: object, additionalProperties: { type: string }, description: "Each string holds an HCL value, or the text of a variable of type string." }
        optional_variables: { type: array, items: { type: string }, description: Those that are left out if the module does not declare them. }
        secret_values: { type: array, items: { type: string }, writeOnly: true, description: Values to mask wherever they stand. A PUT without it keeps those that the task has. }
        condition:
          type: object
          additionalProperties: false
          description: Empty only for a task of the files that has none.
          maxProperties: 1
          properties:
            services: { $ref: "#/components/schemas/Services" }
            consul_kv: { $ref: "#/components/schemas/ConsulKV" }
            nodes: { $ref: "#/components/schemas/Nodes" }
            intentions: { $ref: "#/components/schemas/Intentions" }
            schedule: { type: object, required: [cron], properties: { cron: { type: string } } }
            catalog_services:
              type: object
              additionalProperties: false
              required: [regexp]
              properties:
                regexp: { type: string }
                datacenter: { type: string }
                namespace: { type: string }
                node_meta: { $ref: "#/components/schemas/StringMap" }
                use_as_module_input: { type: boolean }
        module_input:
          type: object
          additionalProperties: false
          properties:
            services: { $ref: "#/components/schemas/Services" }
            consul_kv: { $ref: "#/components/schemas/ConsulKV" }
            nodes: { $ref: "#/components/schemas/Nodes" }
            intentions: { $ref: "#/components/schemas/Intentions" }
        buffer_period:
          type: object
          properties: { enabled: { type: boolean }, eager: { type: boolean }, min: { $ref: "#/components/schemas/Duration" }, max: { $ref: "#/components/schemas/Duration" } }
        lock:
          type: object
          properties: { timeout: { $ref: "#/components/schemas/Duration" }, session_ttl: { $ref: "#/components/schemas/Duration" } }
        retry:
          type: object
          properties:
            timeout: { $ref: "#/components/schemas/Duration" }
            min: { $ref: "#/components/schemas/Duration" }
            max: { $ref: "#/components/schemas/Duration" }
            "on": { $ref: "#/components/schemas/Strings" }
            never: { $ref: "#/components/schemas/Strings" }
        checkpoint: { type: string, enum: [auto, resource, interval] }
        provider_host: { type: boolean }
        parallelism: { type: integer }
        on_tainted: { type: string, enum: [auto, replace, hold] }
        timeout: { $ref: "#/components/schemas/Duration" }
        refresh: { type: string, enum: [after, always, drift] }
        guard:
          type: object
          properties:
            min_instances: { type: integer }
            max_destroy: { type: integer }
            max_destroy_percent: { type: integer }
            require_approval: { type: boolean }
            on_trip: { type: string, enum: [hold, apply_additions] }
            command: { $ref: "#/components/schemas/Strings" }
        labels: { $ref: "#/components/schemas/StringMap" }
        instances:
          type: object
          properties:
            stable_for: { $ref: "#/components/schemas/Duration" }
            drain: { $ref: "#/components/schemas/Duration" }
            on_error: { type: string, enum: [fail, quarantine] }
        drift:
          type: object
          properties: { interval: { $ref: "#/components/schemas/Duration" }, action: { type: string, enum: [repair, report] } }
        depends_on: { $ref: "#/components/schemas/Strings" }
        renamed_from: { type: string }
        adopt:
          type: object
          additionalProperties: { type: object, properties: { id: { type: string } } }
        after_apply:
          type: object
          properties: { command: { $ref: "#/components/schemas/Strings" } }
