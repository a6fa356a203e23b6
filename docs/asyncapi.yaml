asyncapi: 3.0.0
info:
  title: Flowkeel events
  version: 0.1.0
  description: >-
    Every event of every run, on the JetStream stream FLOWKEEL. Delivery is at least once, and in order
    within a run. Later releases may add event types and members, so ignore those that you do not know.
    A member that holds users' values is never required, since a message of over 256 KiB leaves the
    largest out and names them in `x-omitted`.
  license: {name: Apache-2.0}
defaultContentType: application/cloudevents+json

servers:
  local: {host: "127.0.0.1:4222", protocol: nats}

operations:
  publishEvent:
    action: send
    summary: The scheduler publishes an event once it is committed.
    channel: {$ref: "#/channels/events"}

channels:
  events:
    address: flowkeel.{tenant}.{workflowId}.{eventType}
    parameters:
      tenant: {description: The run's tenant.}
      workflowId: {description: The run's workflow.}
      eventType: {description: "A message's name. It holds a dot, so it is two tokens of the subject."}
    messages:
      run.started:
        name: run.started
        summary: The first event of every run.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.run.started}
                data: {properties: {payload: {$ref: "#/components/schemas/RunStarted"}}}
      run.completed:
        name: run.completed
        summary: The run ended well. Each run has exactly one of this and the next two.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.run.completed}
                data: {properties: {payload: {$ref: "#/components/schemas/RunCompleted"}}}
      run.failed:
        name: run.failed
        summary: The run failed, after any undoing had stopped.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.run.failed}
                data: {properties: {payload: {$ref: "#/components/schemas/RunFailed"}}}
      run.cancelled:
        name: run.cancelled
        summary: The run was cancelled.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.run.cancelled}
                data: {properties: {payload: {$ref: "#/components/schemas/RunCancelled"}}}
      run.paused:
        name: run.paused
        summary: No more nodes start.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.run.paused}
                data: {properties: {payload: {$ref: "#/components/schemas/RunPaused"}}}
      run.resumed:
        name: run.resumed
        summary: A paused run goes on.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.run.resumed}
                data: {properties: {payload: {$ref: "#/components/schemas/RunResumed"}}}
      run.dead-lettered:
        name: run.dead-lettered
        summary: The run, or one of its undos, failed for good.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.run.dead-lettered}
                data: {properties: {payload: {$ref: "#/components/schemas/DeadLettered"}}}
      cap.breached:
        name: cap.breached
        summary: The run passed a budget or its deadline, and stops.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.cap.breached}
                data: {properties: {payload: {$ref: "#/components/schemas/CapBreached"}}}
      replay.diverged:
        name: replay.diverged
        summary: A replay differs from its source. Read it over gRPC, since replays publish nothing.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.replay.diverged}
                data: {properties: {payload: {$ref: "#/components/schemas/Diverged"}}}
      node.started:
        name: node.started
        summary: An attempt at a node began.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.node.started}
                data: {properties: {payload: {$ref: "#/components/schemas/Started"}}}
      node.retried:
        name: node.retried
        summary: An attempt failed, and another follows after the delay.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.node.retried}
                data: {properties: {payload: {$ref: "#/components/schemas/Retried"}}}
      node.completed:
        name: node.completed
        summary: The node has its outputs.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.node.completed}
                data: {properties: {payload: {$ref: "#/components/schemas/Completed"}}}
      node.failed:
        name: node.failed
        summary: The node has no attempt left.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.node.failed}
                data: {properties: {payload: {$ref: "#/components/schemas/Failed"}}}
      node.skipped:
        name: node.skipped
        summary: The node does not run. Its x-cause says why.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.node.skipped}
                data: {properties: {payload: {$ref: "#/components/schemas/NodeSkipped"}}}
      node.cancelled:
        name: node.cancelled
        summary: The node was stopped, or will never start.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.node.cancelled}
                data: {properties: {payload: {$ref: "#/components/schemas/Cancelled"}}}
      node.suspended:
        name: node.suspended
        summary: The node waits for an answer.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.node.suspended}
                data: {properties: {payload: {$ref: "#/components/schemas/Waiting"}}}
      node.resumed:
        name: node.resumed
        summary: The node has its answer.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.node.resumed}
                data: {properties: {payload: {$ref: "#/components/schemas/Waiting"}}}
      variable.changed:
        name: variable.changed
        summary: A node set a variable.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.variable.changed}
                data: {properties: {payload: {$ref: "#/components/schemas/VariableChanged"}}}
      workflow.loopback-limit:
        name: workflow.loopback-limit
        summary: A loop would go round again, and has no iteration left.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.workflow.loopback-limit}
                data: {properties: {payload: {$ref: "#/components/schemas/LoopbackLimit"}}}
      interrupt.requested:
        name: interrupt.requested
        summary: A person or an external event is awaited.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.interrupt.requested}
                data: {properties: {payload: {$ref: "#/components/schemas/Question"}}}
      interrupt.resolved:
        name: interrupt.resolved
        summary: The question was answered, or timed out.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.interrupt.resolved}
                data: {properties: {payload: {$ref: "#/components/schemas/Answer"}}}
      compensation.requested:
        name: compensation.requested
        summary: The undo plan is stored.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.compensation.requested}
                data: {properties: {payload: {$ref: "#/components/schemas/Compensation"}}}
      compensation.started:
        name: compensation.started
        summary: An attempt at an undo began, or a held plan goes on.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.compensation.started}
                data: {properties: {payload: {$ref: "#/components/schemas/Compensation"}}}
      compensation.paused:
        name: compensation.paused
        summary: An undo awaits approval, or a cancel paused the plan.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.compensation.paused}
                data: {properties: {payload: {$ref: "#/components/schemas/Compensation"}}}
      compensation.failed:
        name: compensation.failed
        summary: An entry gave up or was waived. With no effectId, the plan stopped short.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.compensation.failed}
                data: {properties: {payload: {$ref: "#/components/schemas/Compensation"}}}
      compensation.manual-intervention-required:
        name: compensation.manual-intervention-required
        summary: The undo plan is held for an operator.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.compensation.manual-intervention-required}
                data: {properties: {payload: {$ref: "#/components/schemas/Compensation"}}}
      compensation.completed:
        name: compensation.completed
        summary: Every effect is undone.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.compensation.completed}
                data: {properties: {payload: {$ref: "#/components/schemas/Compensation"}}}
      authorization.decided:
        name: authorization.decided
        summary: An operator's action was allowed or refused.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.authorization.decided}
                data: {properties: {payload: {$ref: "#/components/schemas/Authorization"}}}
      flowkeel.chunk:
        name: flowkeel.chunk
        summary: A piece of a task's streamed output.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.chunk}
                data: {properties: {payload: {$ref: "#/components/schemas/Chunk"}}}
      flowkeel.task-redelivered:
        name: flowkeel.task-redelivered
        summary: The same attempt goes to a worker again.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.task-redelivered}
                data: {properties: {payload: {$ref: "#/components/schemas/Redelivered"}}}
      flowkeel.item-started:
        name: flowkeel.item-started
        summary: An attempt at an item of a map began.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.item-started}
                data: {properties: {payload: {$ref: "#/components/schemas/Started"}}}
      flowkeel.item-retried:
        name: flowkeel.item-retried
        summary: An attempt at an item failed, and another follows.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.item-retried}
                data: {properties: {payload: {$ref: "#/components/schemas/Retried"}}}
      flowkeel.item-completed:
        name: flowkeel.item-completed
        summary: The item has its outputs.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.item-completed}
                data: {properties: {payload: {$ref: "#/components/schemas/Completed"}}}
      flowkeel.item-failed:
        name: flowkeel.item-failed
        summary: The item has no attempt left.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.item-failed}
                data: {properties: {payload: {$ref: "#/components/schemas/Failed"}}}
      flowkeel.item-skipped:
        name: flowkeel.item-skipped
        summary: The item lacks a parameter that may be missing.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.item-skipped}
                data: {properties: {payload: {$ref: "#/components/schemas/ItemSkipped"}}}
      flowkeel.item-cancelled:
        name: flowkeel.item-cancelled
        summary: The item was stopped.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.item-cancelled}
                data: {properties: {payload: {$ref: "#/components/schemas/Cancelled"}}}
      flowkeel.loop-repeated:
        name: flowkeel.loop-repeated
        summary: A loop goes round again.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.loop-repeated}
                data: {properties: {payload: {$ref: "#/components/schemas/LoopRepeated"}}}
      flowkeel.effects-kept:
        name: flowkeel.effects-kept
        summary: A commit, or the end of a loop's round, keeps effects for good.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.effects-kept}
                data: {properties: {payload: {$ref: "#/components/schemas/EffectsKept"}}}
      flowkeel.signal-received:
        name: flowkeel.signal-received
        summary: An external event arrived.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.signal-received}
                data: {properties: {payload: {$ref: "#/components/schemas/Signal"}}}
      flowkeel.approver-asked:
        name: flowkeel.approver-asked
        summary: An approver asked a question, and the gate stays open.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.approver-asked}
                data: {properties: {payload: {$ref: "#/components/schemas/Vote"}}}
      flowkeel.vote-cast:
        name: flowkeel.vote-cast
        summary: A vote that does not yet decide the gate.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.vote-cast}
                data: {properties: {payload: {$ref: "#/components/schemas/Vote"}}}
      flowkeel.approval-requested:
        name: flowkeel.approval-requested
        summary: As interrupt.requested, for an undo after the run's end.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.approval-requested}
                data: {properties: {payload: {$ref: "#/components/schemas/Question"}}}
      flowkeel.approval-resolved:
        name: flowkeel.approval-resolved
        summary: As interrupt.resolved, for an undo after the run's end.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.approval-resolved}
                data: {properties: {payload: {$ref: "#/components/schemas/Answer"}}}
      flowkeel.approval-voided:
        name: flowkeel.approval-voided
        summary: An undo's open approval no longer applies.
        payload:
          allOf:
            - {$ref: "#/components/schemas/CloudEvent"}
            - properties:
                type: {const: dev.openwop.event.flowkeel.approval-voided}
                data: {properties: {payload: {$ref: "#/components/schemas/Answer"}}}

components:
  schemas:
    CloudEvent:
      type: object
      required: [specversion, id, source, type, subject, time, openwoprunid, openwoptenantid, openwopseq, data]
      properties:
        specversion: {const: "1.0"}
        id: {type: string, description: The same on every delivery. Deduplicate by it.}
        source: {type: string, pattern: "^urn:openwop:host:flowkeel:run:"}
        type: {type: string}
        subject: {type: string, description: "The node id, or the run id."}
        time: {type: string, format: date-time}
        datacontenttype: {const: application/json}
        openwoprunid: {type: string}
        openwoptenantid: {type: string}
        openwopseq: {type: integer, description: "The event's number in its run: from 0, without gaps."}
        traceparent: {type: string, description: "On run.started, if the run was given one."}
        tracestate: {type: string, description: Goes with traceparent.}
        data:
          type: object
          required: [eventId, runId, type, sequence, timestamp, schemaVersion, payload]
          properties:
            eventId: {type: string}
            runId: {type: string}
            type: {type: string, description: The message's name.}
            sequence: {type: integer}
            timestamp: {type: string, format: date-time}
            schemaVersion: {const: 1}
            nodeId: {type: string}
            payload:
              type: object
              properties:
                x-omitted: {type: array, items: {type: string}, description: Members left out for their size.}
    Error:
      type: object
      required: [code, message]
      properties: {code: {type: string}, message: {type: string}, retryable: {type: boolean}, details: {}}
    Principal:
      type: object
      required: [subjectId, tenant]
      properties:
        subjectId: {type: string}
        tenant: {type: string}
        issuer: {type: string}
        lane: {type: string}
        kind: {type: string}
    Item: {type: integer, description: "The index in a map, from 0."}
    Visit: {type: integer, description: How often a loop has come back to the node. Absent the first time.}
    RunStarted:
      required: [workflowId, owner]
      properties:
        workflowId: {type: string}
        owner: {type: object, properties: {tenant: {type: string}, subject: {$ref: "#/components/schemas/Principal"}}}
        inputs: {type: object}
        tags: {type: array, items: {type: string}}
        metadata: {type: object}
    RunCompleted:
      required: [durationMs]
      properties:
        durationMs: {type: integer}
        outputs: {type: object}
        skippedTerminals: {type: array, items: {type: string}}
        x-handledFailures: {type: array, items: {type: object, properties: {nodeId: {type: string}, code: {type: string}}}}
    RunFailed:
      required: [durationMs]
      properties:
        durationMs: {type: integer}
        error: {$ref: "#/components/schemas/Error"}
        failedNodeId: {type: string}
        x-partialOutputs: {type: object}
        x-partialOutputsOmitted: {type: boolean}
    RunCancelled:
      required: [durationMs]
      properties:
        durationMs: {type: integer}
        reason: {type: string}
        cancelledBy: {type: string}
        parentRunId: {type: string}
        x-keptEffects:
          description: If it was ended while set aside, the nodes that may have taken effect and were not undone.
          type: array
          items: {type: string}
        x-effectsUnknown:
          description: It was ended while its plan could not be read, so any node that started may have taken effect.
          const: true
    RunPaused:
      required: [drainPolicy]
      properties:
        drainPolicy: {enum: [immediate, drain-current-node]}
        reason: {type: string}
        interruptedNodeId: {type: string}
        interruptedAttempt: {type: integer, description: From 1.}
    RunResumed:
      properties:
        reason: {type: string}
    DeadLettered:
      required: [runId, reason, attempts]
      properties:
        runId: {type: string}
        reason: {type: string}
        attempts: {type: integer}
        nodeId: {type: string}
    CapBreached:
      required: [kind, limit, observed]
      properties:
        kind: {enum: [node-executions, run-duration, loopback-iterations, loop-iterations]}
        limit: {type: integer}
        observed: {type: integer}
        nodeId: {type: string}
    Diverged:
      required: [sourceRunId, atSequence, divergenceKind, divergencePoint]
      properties:
        sourceRunId: {type: string}
        atSequence: {type: integer}
        divergenceKind: {enum: [missing, extra, type-mismatch, output]}
        divergencePoint: {type: string}
        originalEventId: {type: string}
    Started:
      required: [nodeId, typeId, attempt]
      properties:
        nodeId: {type: string}
        typeId: {type: string}
        attempt: {type: integer, description: From 0.}
        item: {$ref: "#/components/schemas/Item"}
        x-visit: {$ref: "#/components/schemas/Visit"}
    Retried:
      required: [nodeId, attempt, delayMs]
      properties:
        nodeId: {type: string}
        attempt: {type: integer, description: From 0.}
        delayMs: {type: integer}
        lastError: {$ref: "#/components/schemas/Error"}
        item: {$ref: "#/components/schemas/Item"}
        x-visit: {$ref: "#/components/schemas/Visit"}
    Completed:
      required: [nodeId, durationMs]
      properties:
        nodeId: {type: string}
        durationMs: {type: integer}
        outputs: {type: object}
        item: {$ref: "#/components/schemas/Item"}
        x-visit: {$ref: "#/components/schemas/Visit"}
    Failed:
      required: [nodeId, attempts]
      properties:
        nodeId: {type: string}
        attempts: {type: integer}
        error: {$ref: "#/components/schemas/Error"}
        item: {$ref: "#/components/schemas/Item"}
        x-visit: {$ref: "#/components/schemas/Visit"}
    Cancelled:
      required: [nodeId, reason]
      properties:
        nodeId: {type: string}
        reason: {enum: [run-stopping, run-ended, map-failed]}
        item: {$ref: "#/components/schemas/Item"}
        x-visit: {$ref: "#/components/schemas/Visit"}
    NodeSkipped:
      required: [nodeId, reason, x-cause]
      properties:
        nodeId: {type: string}
        reason: {type: string}
        x-cause: {type: string}
        x-causeNodeId: {type: string}
        x-visit: {$ref: "#/components/schemas/Visit"}
    ItemSkipped:
      required: [nodeId, item]
      properties:
        nodeId: {type: string}
        item: {$ref: "#/components/schemas/Item"}
    Redelivered:
      required: [nodeId, cause]
      properties:
        nodeId: {type: string}
        cause: {type: string}
        item: {$ref: "#/components/schemas/Item"}
        x-visit: {$ref: "#/components/schemas/Visit"}
    Chunk:
      required: [nodeId, index]
      properties:
        nodeId: {type: string}
        index: {type: integer}
        chunk: {}
        item: {$ref: "#/components/schemas/Item"}
        x-visit: {$ref: "#/components/schemas/Visit"}
    VariableChanged:
      required: [nodeId, name]
      properties:
        nodeId: {type: string}
        name: {type: string}
        next: {}
        x-visit: {$ref: "#/components/schemas/Visit"}
    LoopRepeated:
      required: [nodeId, targetNodeId, iteration]
      properties:
        nodeId: {type: string}
        targetNodeId: {type: string}
        iteration: {type: integer, description: From 1.}
    EffectsKept:
      required: [nodeId, effects]
      properties:
        nodeId: {type: string, description: "The commit, or the loop's last node."}
        effects: {type: object, additionalProperties: {type: integer}, description: "How many are kept, by node."}
    LoopbackLimit:
      required: [nodeId, iterations, limit]
      properties:
        nodeId: {type: string}
        iterations: {type: integer}
        limit: {type: integer}
    Question:
      required: [kind, key]
      properties:
        kind: {enum: [approval, clarification, external-event, custom]}
        key: {type: string}
        data: {type: object}
        timeoutMs: {type: integer}
        resumeSchema: {}
    Waiting:
      required: [nodeId, interruptId]
      properties:
        nodeId: {type: string}
        interruptId: {type: string}
        kind: {enum: [approval, clarification, external-event, custom]}
        key: {type: string}
        x-visit: {$ref: "#/components/schemas/Visit"}
    Answer:
      required: [nodeId, interruptId, kind]
      properties:
        nodeId: {type: string}
        interruptId: {type: string}
        kind: {enum: [approval, clarification, external-event, custom]}
        action: {type: string}
        decision: {enum: [granted, rejected]}
        reason: {type: string}
        resolvedBy: {$ref: "#/components/schemas/Principal"}
        resumeValue: {}
        refineFeedback: {}
        editedArtifactData: {}
        x-visit: {$ref: "#/components/schemas/Visit"}
    Vote:
      required: [nodeId, interruptId, principal]
      properties:
        nodeId: {type: string}
        interruptId: {type: string}
        principal: {type: string}
        resumeValue: {type: object}
        x-visit: {$ref: "#/components/schemas/Visit"}
    Signal:
      required: [name]
      properties:
        name: {type: string}
        signalId: {type: string}
    Compensation:
      required: [compensationId, orderingModel]
      properties:
        compensationId: {type: string}
        orderingModel: {enum: [reverse-completion, dependency-graph]}
        nodeId: {type: string}
        effectId: {type: string}
        attempt: {type: integer, description: From 1.}
        reason: {enum: [retries-exhausted, approval-denied, authority-denied, dead-lettered, operator-terminated]}
    Authorization:
      required: [principal, action, resource, allowed]
      properties:
        principal: {type: string}
        action: {type: string}
        resource: {type: string}
        allowed: {type: boolean}
        reason: {type: string}
