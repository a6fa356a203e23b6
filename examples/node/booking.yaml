id: booking
variables:
  - {name: guest, type: string, required: true}
  - {name: nights, type: number, required: true}
nodes:
  - id: hold
    typeId: hotel.hold
    inputs: {guest: "{{ inputs.guest }}"}
    compensation:
      nodeTypeId: hotel.release
      inputMapping: {room: "${nodes.hold.output.room}"}
    next: charge

  - id: charge
    typeId: hotel.charge
    inputs: {nights: "{{ inputs.nights }}"}
