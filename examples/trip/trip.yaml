id: trip
name: Book a trip
variables:
  - {name: destination, type: string, defaultValue: Lisbon}
  - {name: nights, type: number, defaultValue: 3}
  - {name: email, type: string, defaultValue: traveller@example.com}
  - {name: passport_valid, type: boolean, defaultValue: true}
settings:
  compensation:
    triggers: [node-failure, run-cancel, cap-breach, operator-request]
    orderingModel: dependency-graph # the three reservations are released side by side
    exhaustedDisposition: manual-intervention # an undo that gives up waits for an operator
    retry: {maxAttempts: 3, backoffMs: 100}
nodes:
  - id: reserve
    typeId: core.parallel
    config: {branches: [flight, hotel, car]}
    after: charge

  - id: flight
    typeId: trip.reserve
    inputs: {supplier: airline, destination: "{{ inputs.destination }}"}
    compensation:
      nodeTypeId: trip.release
      inputMapping: {supplier: airline, booking: "${nodes.flight.output.booking}"}

  - id: hotel
    typeId: trip.reserve
    inputs: {supplier: hotel, destination: "{{ inputs.destination }}", units: "{{ inputs.nights }}"}
    compensation:
      nodeTypeId: trip.release
      inputMapping: {supplier: hotel, booking: "${nodes.hotel.output.booking}"}

  - id: car
    typeId: trip.reserve
    inputs: {supplier: car-hire, destination: "{{ inputs.destination }}", units: "{{ inputs.nights }}"}
    compensation:
      nodeTypeId: trip.release
      inputMapping: {supplier: car-hire, booking: "${nodes.car.output.booking}"}

  - id: charge
    typeId: trip.charge
    inputs:
      cents: "{{ run.outputs.flight.cents + run.outputs.hotel.cents + run.outputs.car.cents }}"
    compensation:
      nodeTypeId: trip.refund
      inputMapping: {payment: "${nodes.charge.output.payment}", cents: "${nodes.charge.output.cents}"}
      requiresApproval: true
    next: confirm

  - id: confirm
    typeId: trip.send_email
    inputs: {to: "{{ inputs.email }}", text: "Your trip to {{ inputs.destination }} is booked."}
    irreversibleEffect: true
    next: tickets

  - id: tickets
    typeId: trip.issue_tickets
    inputs:
      booking: "{{ run.outputs.flight.booking }}"
      passport_valid: "{{ inputs.passport_valid }}"
