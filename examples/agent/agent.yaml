id: agent
name: Answer a customer
variables:
  - {name: question, type: string, defaultValue: "Where is order 1042?"}
  - {name: notes, type: array, defaultValue: []} # what the tools have found so far
nodes:
  - id: think
    typeId: agent.think
    inputs: {question: "{{ inputs.question }}", notes: "{{ vars.notes }}"}
    next: decide

  - id: decide
    typeId: core.conditional
    config:
      expression: has(run.outputs.think.tool)
      branches: [{when: true, target: use_tool}, {when: false, target: review}]

  - id: use_tool
    typeId: agent.use_tool
    inputs: {tool: "{{ run.outputs.think.tool }}", argument: "{{ run.outputs.think.argument }}"}
    settings: {timeoutMs: 30000, retry: {maxAttempts: 3}}
    next: remember

  - id: remember
    typeId: core.setVariable
    inputs: {notes: "{{ vars.notes + [run.outputs.use_tool] }}"}

  - id: review
    typeId: core.approvalGate
    config: {title: Send this answer?, timeoutMs: 86400000}
    inputs: {artifactData: "{{ run.outputs.think.answer }}"}
    next: send

  - id: send
    typeId: agent.send
    inputs: {text: "{{ run.outputs.think.answer }}"}
    irreversibleEffect: true
edges:
  # The bound is the agent's budget: a model that never answers fails the run.
  - {sourceNodeId: remember, targetNodeId: think, loopback: {maxIterations: 5}}
