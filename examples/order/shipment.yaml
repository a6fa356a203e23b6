id: shipment
name: Ship one item
variables:
  - {name: sku, type: string, required: true}
  - {name: address, type: string, required: true}
nodes:
  - id: pack
    typeId: shop.pack
    inputs: {sku: "{{ inputs.sku }}"}
    compensation:
      nodeTypeId: shop.unpack
      inputMapping: {parcel: "${nodes.pack.output.id}"}
    next: dispatch

  - id: dispatch
    typeId: shop.dispatch
    inputs: {parcel: "{{ run.outputs.pack.id }}", address: "{{ inputs.address }}"}
