id: nightly
name: Close the books
triggers:
  - id: close
    type: schedule
    config:
      cron: "30 2 * * *"
      timezone: Europe/Berlin # once a night, also on the nights that have no 02:30, or two
      overlap: queue # a slow night delays the next one, and never runs beside it
      catchUp: all # nights missed during an outage are made up, oldest first
      inputs: {ledger: main}
variables:
  - {name: ledger, type: string, defaultValue: main}
nodes:
  - id: total
    typeId: books.total
    inputs: {ledger: "{{ inputs.ledger }}"}
    settings: {retry: {maxAttempts: 5, backoffMs: 60000}}
    next: report

  - id: report
    typeId: books.report
    inputs: {ledger: "{{ inputs.ledger }}", cents: "{{ run.outputs.total.cents }}"}
