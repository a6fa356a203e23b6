id: order
name: Take an order
variables:
  - {name: sku, type: string, defaultValue: a-1}
  - {name: cents, type: number, defaultValue: 1250}
  - {name: address, type: string, defaultValue: 1 Harbour Road} # "nowhere" fails, and the order is undone
nodes:
  - id: reserve
    typeId: shop.reserve
    inputs: {sku: "{{ inputs.sku }}"}
    compensation:
      nodeTypeId: shop.release
      inputMapping: {reservation: "${nodes.reserve.output.id}"}
    next: charge

  - id: charge
    typeId: shop.charge
    inputs: {reservation: "{{ run.outputs.reserve.id }}", cents: "{{ inputs.cents }}"}
    settings:
      timeoutMs: 30000
      retry: {maxAttempts: 3, backoffMs: 200}
    compensation:
      nodeTypeId: shop.refund
      inputMapping: {payment: "${nodes.charge.output.id}", cents: "${nodes.charge.output.cents}"}
    next: ship

  - id: ship
    typeId: core.subWorkflow
    config:
      workflowId: shipment
      inputMapping: {sku: sku, address: address}
