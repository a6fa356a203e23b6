id: import
name: Import customers
variables:
  - {name: file, type: string, defaultValue: customers.csv}
nodes:
  - id: read
    typeId: crm.read_csv
    inputs: {file: "{{ inputs.file }}"}
    next: create

  - id: create
    typeId: core.map
    config:
      items: run.outputs.read.rows
      typeId: crm.create_customer
      maxParallel: 4
      maxFailures: 1 # one bad row is put up with; a second undoes the whole import
    inputs: {company: "{{ item.company }}", email: "{{ item.email }}"}
    settings: {retry: {maxAttempts: 3}}
    compensation:
      nodeTypeId: crm.delete_customer
      inputMapping: {customer: "${nodes.create.output.customer}"}
